"""Turn a learner into metrics. It needs a learner and a stream: no Ray, and no folder."""
