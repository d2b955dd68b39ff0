# All of CURL's Table 4 on MNIST. The quoted systems train for as long as CURL does.
stream: {dataset: mnist, batch_size: 100}
variants:
  curl-iid:
    stream: &iid {scenario: iid, batches_per_task: 100000}
    learner:
      <<: &curl
        name: curl
        encoder: [500, 500]
        decoder: [500]
        latent: 50
        lr: 5e-4
        embedding: sampled
        expansion_threshold: -200
        binarise: all
      max_components: 25
      replay: none
    eval.per_task: 10
    published: {knn_error_3: [4.40, 0.34], knn_error_5: [4.22, 0.28], knn_error_10: [4.23, 0.30]}
  curl-sequential:
    stream:
      scenario: split
      classes_per_task: 1
      batches_per_task: [10000, 5000, 5000, 5000, 5000, 5000, 5000, 5000, 5000, 5000]
    learner: *curl
    published: {knn_error_3: [4.58, 0.26], knn_error_5: [4.35, 0.32], knn_error_10: [4.50, 0.34]}
  vae:
    stream: *iid
    learner: {name: vae, binarise: true, embedding: sampled}
    published: &vae {knn_error_3: [27.16, 0.48], knn_error_5: [20.20, 0.93], knn_error_10: [14.89, 0.40]}
  vae-small-weights:  # They start as in SBVAE's program, whose VAE has about the quoted errors.
    stream: *iid
    learner: {name: vae, binarise: true, embedding: sampled, initial_deviation: 0.01}
    published: *vae
  sbvae:
    stream: *iid
    learner: {name: sbvae, binarise: true, embedding: sampled}
    published: {knn_error_3: [10.01, 0.52], knn_error_5: [9.58, 0.47], knn_error_10: [9.39, 0.54]}
  dirvae:
    stream: *iid
    learner: {name: dirvae, binarise: true, embedding: sampled}
    published: {knn_error_3: [5.98, 0.06], knn_error_5: [5.29, 0.06], knn_error_10: [5.06, 0.06]}
  vade:
    stream: *iid
    learner: {name: vade, embedding: sampled}
    published: {knn_error_3: 2.20, knn_error_5: 2.14, knn_error_10: 2.22}
  raw-pixels:
    stream: {scenario: iid}
    learner: {name: labels-only}
    published: {knn_error_3: 3.00, knn_error_5: 3.21, knn_error_10: 3.44}
