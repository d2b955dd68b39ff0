"""CURL: Rao et al., Continual Unsupervised Representation Learning, NeurIPS 2019."""
