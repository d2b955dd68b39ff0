# All of CURL's Table 3, and two rows that it leaves out. Each cell is a training of its own.
stream: {dataset: mnist, scenario: split, classes_per_task: 2}
eval: {per_task: 0, skip: knn_error}
variants:
  curl:
    stream: {batch_size: 100, batches_per_task: [20000, 10000, 10000, 10000, 10000]}
    learner: {name: curl, supervised: true, encoder: [400, 400], decoder: [400, 400], binarise: all}
    eval: {per_task: 1, skip: []}
    published: {task_accuracy: [92.59, 0.66], task_aware_accuracy: [99.10, 0.06]}

  # In the protocol of van de Ven and Tolias (2019).
  ewc-class:
    stream: &ven {batch_size: 128, batches_per_task: 2000}
    learner: {name: ewc, strength: 1e8}
    published.task_accuracy: [20.01, 0.06]
  ewc-task:
    stream: *ven
    learner: {name: ewc, softmax: task, strength: 1e7}
    published.task_aware_accuracy: [98.64, 0.22]
  si-class:
    stream: *ven
    learner: {name: si, strength: 0.5}
    published.task_accuracy: [19.99, 0.06]
  si-task:
    stream: *ven
    learner: {name: si, softmax: task, strength: 50}
    published.task_aware_accuracy: [99.09, 0.15]
  lwf-class:
    stream: *ven
    learner: {name: lwf, over_classes: mean}
    published.task_accuracy: [24.17, 0.33]
  lwf-task:
    stream: *ven
    learner: {name: lwf, softmax: task, over_classes: mean}
    published.task_aware_accuracy: [99.60, 0.03]
  dgr-class:
    stream: *ven
    learner: {name: dgr}
    published.task_accuracy: [91.24, 0.33]
  dgr-task:
    stream: *ven
    learner: {name: dgr, softmax: task}
    published.task_aware_accuracy: [99.50, 0.03]
  icarl-class:
    stream: {batch_size: 110, batches_per_task: 2000}  # With 18 exemplars, 128.
    learner: {name: icarl}
    published.task_accuracy: [94.57, 0.11]

  # In the protocol of Hsu et al. (2018): four epochs of each task.
  finetune-class:
    stream: &hsu {batch_size: 128, batches_per_task: [396, 380, 352, 384, 372]}
    learner: {name: finetune, <<: &padded {padding: 2, standardise: [0.1, 0.2752]}}
    published.task_accuracy: 19.71
  finetune-task:
    stream: *hsu
    learner: {name: finetune, softmax: task, <<: *padded}
    published.task_aware_accuracy: 93.46
  mas-class:
    stream: *hsu
    learner: {name: mas, <<: *padded}
    published.task_accuracy: [19.52, 0.29]
  mas-task:
    stream: *hsu
    learner: {name: mas, softmax: task, <<: *padded}
    published.task_aware_accuracy: [99.22, 0.21]
  gem-class:
    stream: *hsu
    learner: {name: gem, <<: *padded}
    published.task_accuracy: [92.20, 0.12]
  gem-task:
    stream: *hsu
    learner: {name: gem, softmax: task, <<: *padded}
    published.task_aware_accuracy: [98.42, 0.10]
  rehearsal-class:
    stream: *hsu
    learner: {name: rehearsal, <<: *padded}
    published.task_accuracy: 95.59
  rehearsal-task:
    stream: *hsu
    learner: {name: rehearsal, softmax: task, <<: *padded}
    published.task_aware_accuracy: 99.57
