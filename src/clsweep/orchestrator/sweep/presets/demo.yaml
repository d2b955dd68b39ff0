# CURL and KIERA on 8x8 digits, in about a minute and with no download.
stream: {dataset: digits, scenario: split, classes_per_task: 2, batch_size: 50}
eval: {labels_per_class: 20}
variants:
  curl:
    stream.batches_per_task: 150
    learner: {name: curl, encoder: [128, 64], decoder: [64, 64], latent: 8, lr: 3e-3, expansion_wait: 20, expansion_buffer: 30}
  kiera:
    learner: {name: kiera, chunk: 100, opening_epochs: 20, nodes: 32}
