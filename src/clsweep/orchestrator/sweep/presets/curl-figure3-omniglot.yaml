# CURL's Figure 3, moved to Omniglot: with and without replay and expansion.
base: curl-sequential-omniglot
eval.per_task: 1
grid:
  replay:
    mgr: {learner.replay: fixed}
    none: {learner.replay: none, stream.batches_per_task: 2000}
  components:
    growing: {learner.expansion: true}
    fixed: {learner: {expansion: false, components: 100}}
