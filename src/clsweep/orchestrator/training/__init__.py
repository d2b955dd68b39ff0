"""One trial in one process: its loop, evaluation and checkpoints."""
