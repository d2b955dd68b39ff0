"""The checks that every learner must pass, built in or not."""
