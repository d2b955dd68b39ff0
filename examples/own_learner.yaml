# The learner in online_kmeans.py at two sizes, beside the control that learns nothing.
stream: {dataset: digits, scenario: split, batch_size: 50, batches_per_task: 40}
eval: {labels_per_class: 10}
variants:
  mine:
    learner: {name: online_kmeans.py:OnlineKmeans}
    grid: {learner.latent: [8, 16]}
  control:
    learner: {name: labels-only}
