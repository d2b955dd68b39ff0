# KIERA on MNIST in four tasks, each turned 30 degrees further.
stream: {dataset: mnist, scenario: rotated, tasks: 4, batch_size: 1000}
learner: {name: kiera}
eval: {labels_per_class: 125}  # As the authors' program; their paper says 100.
published:
  task_accuracy: [76.84, 0.53]
  prequential_accuracy: [79.91, 0.47]
  bwt: -7.47
  fwt: 44.47
  clusters: 3158
  layers: 1
