# CURL on Omniglot, one alphabet at a time, with MGR at period T (Table 1, first row).
stream:
  dataset: omniglot
  scenario: split
  classes_per_task: 1
  batch_size: 15
  # 2,000 updates an alphabet. From the second on, every other one is a generated batch.
  batches_per_task: [
    2000, 1000, 1000, 1000, 1000, 1000, 1000, 1000, 1000, 1000,
    1000, 1000, 1000, 1000, 1000, 1000, 1000, 1000, 1000, 1000,
    1000, 1000, 1000, 1000, 1000, 1000, 1000, 1000, 1000, 1000,
    1000, 1000, 1000, 1000, 1000, 1000, 1000, 1000, 1000, 1000,
    1000, 1000, 1000, 1000, 1000, 1000, 1000, 1000, 1000, 1000]
learner: {name: curl, replay: fixed, expansion_threshold: -200, binarise: generated}
eval: {labels_per_class: 20}
published: {clusters: [101.20, 8.45], cluster_accuracy: [13.21, 0.53], knn_error_10: [76.34, 1.10]}
