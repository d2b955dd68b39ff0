"""Load a finished trial, and embed and cluster image files with it.

python examples/embed.py sweeps/demo "kiera seed=0" one.png two.png
"""

import sys

import torch
from PIL import Image
from torchvision.transforms.functional import to_tensor

import clsweep

folder, trial, *files = sys.argv[1:]
learner = clsweep.load_learner(folder, trial)
channels, height, width = learner.shape

for file in files:
    image = Image.open(file).convert("L" if channels == 1 else "RGB")
    batch = to_tensor(image.resize((width, height), Image.Resampling.BOX))[None]
    with torch.no_grad():
        vector, cluster = learner.embed(batch)[0], learner.cluster(batch)
    print(file, "cluster", None if cluster is None else int(cluster), "embedding", vector.tolist())
