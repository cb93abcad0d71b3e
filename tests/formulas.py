"""Slow, plain NumPy versions of what many losses are made of, and a way to get one loss from a stage."""

import numpy as np
import torch
from scipy.special import log_softmax, softmax

from tailwise.engine.stage import Batch

LABELS = np.array([0, 1, 3, 4, 4, 4, 5, 6])
COUNTS = np.array([4, 4, 3, 2, 24, 6, 1])  # in `later_phase`
ROWS, ONE_HOT = np.arange(8), np.eye(7)[LABELS]
IMAGES = torch.from_numpy(np.random.default_rng(1).integers(0, 256, (8, 3, 8, 8), dtype=np.uint8))


def array(tensor):
    return tensor.detach().double().numpy()


def ce(logits, labels=LABELS):
    return -log_softmax(logits, 1)[np.arange(len(labels)), labels]


def kd(logits, taught):
    return -(softmax(taught / 2, 1) * log_softmax(logits / 2, 1)).sum(1).mean()


def bce(p, q):
    return -(q * np.log(p) + (1 - q) * np.log(1 - p))


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def effective(beta, counts=COUNTS):
    weights = (1 - beta) / (1 - beta**counts)
    return weights / weights.mean()


def disturb(network):
    """Stand in for training: move every weight, and let BatchNorm see the images."""
    with torch.no_grad():
        for parameter in network.parameters():
            if parameter.requires_grad:
                parameter.mul_(1 + 0.2 * torch.randn_like(parameter))
        for _ in range(25):
            network.train()(IMAGES)
    return network.eval()


def outputs(network, images=IMAGES):
    return map(array, network(images))


def loss(stage, epoch=0, rows=ROWS, **more):
    stage.objective.start_epoch(epoch)
    batch = Batch(IMAGES[rows], torch.from_numpy(LABELS[rows]), **more)
    return stage.objective(stage.network, batch, stage.teacher).item()


def finish(stages):
    """The network that a method returns if its remaining stages change nothing."""
    try:
        while True:
            next(stages)
    except StopIteration as end:
        return end.value
