# CURL's Table 2 on Omniglot: sharp changes of class against gradual ones.
base: curl-sequential-omniglot
variants:
  sequential-fixed:
    stream.scenario: split
    learner.replay: fixed
    published: {clusters: [101.20, 8.45], cluster_accuracy: [13.21, 0.53], knn_error_10: [76.34, 1.10]}
  sequential-dynamic:
    stream: {scenario: split, batches_per_task: 1000}  # Generated batches begin in the first task.
    learner.replay: dynamic
    published: {clusters: [127.20, 16.67], cluster_accuracy: [12.74, 0.60], knn_error_10: [80.56, 1.39]}
  drift-fixed:
    stream.scenario: drift
    learner.replay: fixed
    published: {clusters: [111.40, 3.77], cluster_accuracy: [13.17, 0.37], knn_error_10: [75.80, 1.19]}
  drift-dynamic:
    stream: {scenario: drift, batches_per_task: 1000}
    learner.replay: dynamic
    published: {clusters: [129.20, 2.14], cluster_accuracy: [13.54, 0.35], knn_error_10: [78.78, 0.39]}
