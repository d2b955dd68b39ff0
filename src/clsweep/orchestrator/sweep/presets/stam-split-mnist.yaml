# STAM on Split MNIST as in its own paper: 10,000 images a task and 10 labels per class.
stream: {dataset: mnist, scenario: split, classes_per_task: 2, batch_size: 100, batches_per_task: 100}
learner: {name: stam}
eval: {labels_per_class: 10}
published: {task_accuracy: 91.2}
