"""What a learner sees: data sets, shards and scenarios."""
