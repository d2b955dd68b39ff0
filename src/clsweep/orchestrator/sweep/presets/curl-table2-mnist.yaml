# CURL's Table 2 on MNIST: sharp changes of class against gradual ones.
base: curl-sequential-mnist
variants:
  sequential-fixed:
    stream.scenario: split
    learner.replay: fixed
    published: {clusters: [25.20, 2.23], cluster_accuracy: [77.74, 1.37], knn_error_10: [6.29, 0.50]}
  sequential-dynamic:
    stream: {scenario: split, batches_per_task: 5000}  # Generated batches begin in the first task.
    learner.replay: dynamic
    published: {clusters: [35.20, 2.79], cluster_accuracy: [57.76, 1.43], knn_error_10: [12.08, 1.19]}
  drift-fixed:
    stream.scenario: drift
    learner.replay: fixed
    published: {clusters: [44.60, 2.65], cluster_accuracy: [79.38, 4.26], knn_error_10: [6.56, 0.42]}
  drift-dynamic:
    stream: {scenario: drift, batches_per_task: 5000}
    learner.replay: dynamic
    published: {clusters: [50.40, 1.85], cluster_accuracy: [64.93, 2.09], knn_error_10: [9.88, 1.43]}
