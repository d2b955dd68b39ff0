# KIERA on CIFAR-10 in five tasks of two classes.
stream: {dataset: cifar10, scenario: split, classes_per_task: 2, batch_size: 1000}
learner: {name: kiera}
eval: {labels_per_class: 500}  # As the authors' program; their paper says 100.
published:
  task_accuracy: [25.64, 1.85]
  prequential_accuracy: [37.09, 2.83]
  bwt: -15.13
  clusters: 4179
  layers: 1
