"""Sweeps of unsupervised continual learners on Ray."""
