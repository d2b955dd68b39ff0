# CURL's Table 4 on MNIST: k-NN on sampled latents, after i.i.d. and sequential training.
base: curl-sequential-mnist
learner: {encoder: [500, 500], decoder: [500], latent: 50, lr: 5e-4, embedding: sampled}
variants:
  iid:
    stream: {scenario: iid, batches_per_task: 100000}
    learner: {max_components: 25, replay: none}
    eval.per_task: 10
    published: {knn_error_3: [4.40, 0.34], knn_error_5: [4.22, 0.28], knn_error_10: [4.23, 0.30]}
  sequential:
    published: {knn_error_3: [4.58, 0.26], knn_error_5: [4.35, 0.32], knn_error_10: [4.50, 0.34]}
