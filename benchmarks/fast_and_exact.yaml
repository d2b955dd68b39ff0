# CURL's fast path beside the exact one, at a fifth of the paper's length: 2,000 updates a class.
base: curl-sequential-mnist
stream.batches_per_task: [2000, 1000, 1000, 1000, 1000, 1000, 1000, 1000, 1000, 1000]
resources.gpu: 0
variants:
  exact: {learner.exact: true}
  fast: {learner.exact: false}
