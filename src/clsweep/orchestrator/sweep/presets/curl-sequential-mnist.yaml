# CURL on MNIST, one class at a time, with MGR at period T (Table 1, first row).
stream:
  dataset: mnist
  scenario: split
  classes_per_task: 1
  batch_size: 100
  # The paper's 10,000 updates a class. From the second on, every other one is a generated batch.
  batches_per_task: [10000, 5000, 5000, 5000, 5000, 5000, 5000, 5000, 5000, 5000]
learner: {name: curl, replay: fixed, expansion_threshold: -200, binarise: all}
published: {clusters: [25.20, 2.23], cluster_accuracy: [77.74, 1.37], knn_error_10: [6.29, 0.50]}
