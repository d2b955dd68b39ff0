# CURL's Figure 4, moved to Omniglot: the expansion threshold, against a fixed number of components.
base: curl-sequential-omniglot
variants:
  sequential:
    grid: &thresholds  # The paper's text names only -200.
      learner.expansion_threshold: [-150, -175, -200, -225, -250]
  iid:
    stream: &iid {scenario: iid, batches_per_task: 100000}
    learner.replay: none
    grid: *thresholds
  sequential-no-expansion:
    learner: {expansion: false, components: 100}
  iid-no-expansion:
    stream: *iid
    learner: {expansion: false, components: 100, replay: none}
