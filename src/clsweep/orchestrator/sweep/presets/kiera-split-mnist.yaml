# KIERA on MNIST in five tasks of two classes.
stream: {dataset: mnist, scenario: split, classes_per_task: 2, batch_size: 1000}
learner: {name: kiera}
eval: {labels_per_class: 500}  # As the authors' program; their paper says 100.
published:
  task_accuracy: [84.29, 0.92]
  prequential_accuracy: [91.06, 0.71]
  bwt: -8.88
  clusters: 2848
  layers: 1
