# KIERA on MNIST in four tasks, each with its own permutation of the pixels.
stream: {dataset: mnist, scenario: permuted, tasks: 4, batch_size: 1000}
learner: {name: kiera, extractor: dense}
eval: {labels_per_class: 125}  # As the authors' program; their paper says 100.
published:
  task_accuracy: [59.90, 2.48]
  prequential_accuracy: [74.59, 0.50]
  bwt: -22.31
  fwt: 2.22
  clusters: 5352
  layers: 3.2
