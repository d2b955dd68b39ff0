# CURL's Table 1 on MNIST: each kind of generative replay, and none.
base: curl-sequential-mnist
variants:
  mgr-T:
    learner: {replay: fixed}
    published: {clusters: [25.20, 2.23], cluster_accuracy: [77.74, 1.37], knn_error_10: [6.29, 0.50]}
  mgr-0.1T:
    learner: {replay: fixed, replay_period: 0.1}
    # Generated batches begin a tenth of the way into the first task.
    stream.batches_per_task: &early [5263, 5000, 5000, 5000, 5000, 5000, 5000, 5000, 5000, 5000]
    published: {clusters: [37.60, 2.15], cluster_accuracy: [49.14, 3.95], knn_error_10: [14.95, 0.73]}
  mgr-dynamic:
    learner: {replay: dynamic}
    stream.batches_per_task: 5000  # Generated batches begin at the first expansion, which is soon.
    published: {clusters: [35.20, 2.79], cluster_accuracy: [57.76, 1.43], knn_error_10: [12.08, 1.19]}
  smgr-T:
    learner: {replay: fixed, replay_loss: smgr}
    published: {clusters: [28.20, 0.40], cluster_accuracy: [69.27, 1.46], knn_error_10: [7.50, 0.57]}
  smgr-0.1T:
    learner: {replay: fixed, replay_period: 0.1, replay_loss: smgr}
    stream.batches_per_task: *early
    published: {clusters: [39.80, 6.05], cluster_accuracy: [48.18, 1.72], knn_error_10: [15.48, 0.81]}
  smgr-dynamic:
    learner: {replay: dynamic, replay_loss: smgr}
    stream.batches_per_task: 5000
    published: {clusters: [36.00, 2.45], cluster_accuracy: [53.97, 3.52], knn_error_10: [11.72, 1.16]}
  no-replay:
    learner: {replay: none}
    stream.batches_per_task: 10000  # No generated batches count towards the updates.
    published: {clusters: [55.80, 1.94], cluster_accuracy: [45.35, 1.50], knn_error_10: [17.46, 1.25]}
