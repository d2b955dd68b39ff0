"""The algorithms, in PyTorch."""

BUILTIN = {
    "curl": "clsweep.learners.curl.learner:Curl",
    "kiera": "clsweep.learners.kiera.learner:Kiera",
}
