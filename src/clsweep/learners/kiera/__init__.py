"""KIERA: Pratama, Ashfahani and Lughofer, 2021 (arXiv 2106.14563)."""
