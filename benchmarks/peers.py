"""Time the authors' programs, from copies that the user points to."""

import time

import numpy as np
import torch
from torchvision import datasets, transforms

from clsweep.learners.baselines.stam import Stam
from clsweep.orchestrator.training import runtime
from clsweep.streams.sources.builtin import data_folder


def kiera(folder, scenario):
    """One trial as their notebooks set it up. Loading the images is not timed."""
    import ADCNbasic
    import ADCNmainloop
    import model
    import utilsADCN

    torch.set_num_threads(1)
    torch.manual_seed(0)
    test, train = (
        datasets.MNIST(data_folder(), split, transforms.ToTensor()) for split in (False, True)
    )
    stream = utilsADCN.mnistLoader(test, train, nEachClassSamples=500)
    if scenario == "split":
        stream.createTask(5, np.arange(10).reshape(5, 2).tolist(), 3)
        learner = ADCNbasic.ADCN(10)
    else:
        stream.createTask(4)
        learner = ADCNbasic.ADCN(10, nInput=500)
        learner.ADCNcnn = model.mlpAePMNIST(1000, 500)
    start = time.perf_counter()
    figures = ADCNmainloop.ADCNmainMT(learner, stream, device=torch.device("cpu"))[-1]
    return {"seconds": time.perf_counter() - start, "task_accuracy": float(figures[1])}


def stam(folder, count):
    """Seconds for each image of a task's first `count`, for their layers and for ours."""
    from core.models.STAM_classRepo import Layer

    mnist = datasets.MNIST(data_folder())
    images = mnist.data[mnist.targets < 2][:count, None] / 255
    unused = (False, [-1, 1], True, 0, 0, 200, False, 0, "", False)
    layers = [
        Layer(28, 1, "", size, 1, 2, 400, 0.1, 0.0, 0.95, 30, *unused) for size in (8, 13, 20)
    ]
    for layer in layers:
        layer.centroids, layer.d_sample, layer.delete_n = (
            np.zeros((400, layer.recField_size**2)),
            100,
            [],
        )
    with runtime.configured(threads=1, gpu=0):
        Stam(Stam.Settings(), (1, 28, 28), 0, torch.device("cpu")).learn(images[:50])
        start = time.perf_counter()
        for image in images.permute(0, 2, 3, 1).numpy():
            for layer in layers:
                layer.forward((image - image.mean()) / (3 * image.std()), 0, update=True)
        middle = time.perf_counter()
        ours = Stam(Stam.Settings(), (1, 28, 28), 0, torch.device("cpu"))
        ours.learn(images)
        return {
            "theirs": (middle - start) / count,
            "ours": (time.perf_counter() - middle) / count,
            "their centroids": sum(len(layer.centroids) - 400 for layer in layers),
            "our centroids": ours.sizes()["centroids"],
        }
