# KIERA, CURL, Mosaic, the baselines and the control on one pass of Split MNIST.
stream: {dataset: mnist, scenario: split, classes_per_task: 2, batch_size: 1000}
eval: {labels_per_class: 500}
variants:
  labels-only: {learner.name: labels-only}
  mosaic: {learner.name: mosaic}
  kiera: {learner.name: kiera}
  # One epoch would be 1,100 updates. This makes about as many as KIERA's extractor gets.
  curl: {learner: {name: curl, epochs: 25, binarise: all}}
  stam: {learner.name: stam}
  dcn: {learner.name: dcn, grid: {learner.regulariser: [none, lwf, si]}}
  ae-kmeans: {learner.name: ae-kmeans, grid: {learner.regulariser: [none, lwf, si]}}
