"""The user's own learners and metrics: finding, fingerprinting and importing their code."""
