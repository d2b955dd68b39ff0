"""What keeps a learner's numbers right, whatever its code does. `run` and `check` share it."""
