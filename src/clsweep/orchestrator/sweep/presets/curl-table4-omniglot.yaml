# CURL's Table 4 on Omniglot: k-NN on sampled latents, after i.i.d. and sequential training.
base: curl-sequential-omniglot
learner: {encoder: [500, 500], decoder: [500], latent: 100, lr: 5e-4, embedding: sampled}
variants:
  iid:
    stream: {scenario: iid, batches_per_task: 100000}
    learner: {max_components: 100, replay: none}
    eval.per_task: 10
    published: {knn_error_3: [78.18, 0.47], knn_error_5: [75.41, 0.34], knn_error_10: [72.51, 0.46]}
  sequential:
    published: {knn_error_3: [83.95, 0.72], knn_error_5: [81.56, 0.75], knn_error_10: [78.80, 0.74]}
