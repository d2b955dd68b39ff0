# CURL's Table 3: supervised Split MNIST.
stream:
  dataset: mnist
  scenario: split
  classes_per_task: 2
  batch_size: 100
  batches_per_task: [20000, 10000, 10000, 10000, 10000]  # The first task has no generated batches.
learner: {name: curl, supervised: true, encoder: [400, 400], decoder: [400, 400], binarise: all}
published:
  task_accuracy: [92.59, 0.66]  # The paper's incremental class
  task_aware_accuracy: [99.10, 0.06]  # and incremental task.
