# KIERA and its paper's baselines on all four of its benchmarks.
stream: {batch_size: 1000}
grid:
  benchmark:
    split-mnist: {stream: {dataset: mnist, scenario: split}, eval.labels_per_class: 500}
    rotated-mnist: {stream: {dataset: mnist, scenario: rotated}, eval.labels_per_class: 125}
    permuted-mnist: {stream: {dataset: mnist, scenario: permuted}, eval.labels_per_class: 125, learner.extractor: dense}
    split-cifar10: {stream: {dataset: cifar10, scenario: split}, eval.labels_per_class: 500}
variants:
  kiera: {learner.name: kiera}
  dcn: {learner.name: dcn, grid: {learner.regulariser: [lwf, si]}}
  ae-kmeans: {learner.name: ae-kmeans, grid: {learner.regulariser: [lwf, si]}}
  stam:
    learner.name: stam
    grid: &no-extractor
      benchmark:
        split-mnist: {stream: {dataset: mnist, scenario: split}, eval.labels_per_class: 500}
        rotated-mnist: {stream: {dataset: mnist, scenario: rotated}, eval.labels_per_class: 125}
        permuted-mnist: {stream: {dataset: mnist, scenario: permuted}, eval.labels_per_class: 125}
        split-cifar10: {stream: {dataset: cifar10, scenario: split}, eval.labels_per_class: 500}
  labels-only: {learner.name: labels-only, grid: *no-extractor}
