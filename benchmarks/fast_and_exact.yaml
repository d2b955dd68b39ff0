# CURL's fast path beside the exact one, on a schedule short enough for the latter on a CPU.
base: curl-sequential-mnist
stream.batches_per_task: 400
resources.gpu: 0
variants:
  exact: {learner.exact: true}
  fast: {learner.exact: false}
