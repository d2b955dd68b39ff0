# KIERA on Split MNIST with the paper's 100 labels per class, and with replay off.
base: kiera-split-mnist
variants:
  100-labels: {eval.labels_per_class: 100}
  no-replay: {learner.replay: false}
