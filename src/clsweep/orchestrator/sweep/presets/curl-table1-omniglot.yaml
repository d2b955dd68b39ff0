# CURL's Table 1 on Omniglot: each kind of generative replay, and none.
base: curl-sequential-omniglot
variants:
  mgr-T:
    learner: {replay: fixed}
    published: {clusters: [101.20, 8.45], cluster_accuracy: [13.21, 0.53], knn_error_10: [76.34, 1.10]}
  mgr-0.1T:
    learner: {replay: fixed, replay_period: 0.1}
    # Generated batches begin a tenth of the way into the first task.
    stream.batches_per_task: &early [
      1053, 1000, 1000, 1000, 1000, 1000, 1000, 1000, 1000, 1000,
      1000, 1000, 1000, 1000, 1000, 1000, 1000, 1000, 1000, 1000,
      1000, 1000, 1000, 1000, 1000, 1000, 1000, 1000, 1000, 1000,
      1000, 1000, 1000, 1000, 1000, 1000, 1000, 1000, 1000, 1000,
      1000, 1000, 1000, 1000, 1000, 1000, 1000, 1000, 1000, 1000]
    published: {clusters: [131.60, 15.74], cluster_accuracy: [12.13, 1.54], knn_error_10: [81.21, 2.06]}
  mgr-dynamic:
    learner: {replay: dynamic}
    stream.batches_per_task: 1000  # Generated batches begin at the first expansion, which is soon.
    published: {clusters: [127.20, 16.67], cluster_accuracy: [12.74, 0.60], knn_error_10: [80.56, 1.39]}
  smgr-T:
    learner: {replay: fixed, replay_loss: smgr}
    published: {clusters: [105.20, 5.56], cluster_accuracy: [11.32, 0.52], knn_error_10: [76.62, 1.49]}
  smgr-0.1T:
    learner: {replay: fixed, replay_period: 0.1, replay_loss: smgr}
    stream.batches_per_task: *early
    published: {clusters: [137.40, 9.75], cluster_accuracy: [9.01, 2.17], knn_error_10: [85.73, 5.84]}
  smgr-dynamic:
    learner: {replay: dynamic, replay_loss: smgr}
    stream.batches_per_task: 1000
    published: {clusters: [152.20, 25.02], cluster_accuracy: [10.48, 1.10], knn_error_10: [84.44, 4.10]}
  no-replay:
    learner: {replay: none}
    stream.batches_per_task: 2000  # No generated batches count towards the updates.
    published: {clusters: [189.60, 9.75], cluster_accuracy: [13.36, 1.06], knn_error_10: [81.91, 1.36]}
