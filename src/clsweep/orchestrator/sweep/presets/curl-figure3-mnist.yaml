# CURL's Figure 3 on MNIST: with and without replay and expansion.
base: curl-sequential-mnist
eval.per_task: 4
grid:
  replay:
    mgr: {learner.replay: fixed}
    none: {learner.replay: none, stream.batches_per_task: 10000}
  components:
    growing: {learner.expansion: true}
    fixed: {learner: {expansion: false, components: 25}}
