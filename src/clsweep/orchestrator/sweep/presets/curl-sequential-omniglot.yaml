# CURL on Omniglot, one alphabet at a time, with MGR at period T (Table 1, first row).
stream:
  dataset: omniglot
  scenario: split
  classes_per_task: 1
  batch_size: 15
  batches_per_task: 1000  # With as many generated batches, 100,000 updates over 50 alphabets.
learner: {name: curl, replay: fixed, expansion_threshold: -200, binarise: generated}
eval: {labels_per_class: 20}
published: {clusters: [101.20, 8.45], cluster_accuracy: [13.21, 0.53], knn_error_10: [76.34, 1.10]}
