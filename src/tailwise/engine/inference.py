"""Running a network over many images without learning from them."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tailwise.engine.hardware import Hardware
from tailwise.networks.classifier import Classifier, Output


def outputs(network: Classifier, chunks: Iterable[Tensor], hardware: Hardware) -> Iterator[Output]:
    """The outputs for all images in `chunks`, a batch at a time. The network is left in eval mode."""
    network.eval()
    on_cuda = hardware.device.type == "cuda"
    for chunk in chunks:
        size = max(4, (2**21 if on_cuda else 2**16) // (chunk.shape[2] * chunk.shape[3]))  # CPU: stay in cache
        for images in chunk.split(size):
            count = len(images)
            if on_cuda:  # cuDNN plans anew for every batch size, so give it few
                images = F.pad(images, (0, 0, 0, 0, 0, 0, 0, -count % (size // 4)))
            with torch.no_grad(), hardware.autocast():
                features, logits = network(images)
            yield Output(features[:count], logits[:count])


def predicted_labels(network: Classifier, chunks: Iterable[Tensor], hardware: Hardware) -> np.ndarray:
    return torch.cat([output.logits.argmax(1) for output in outputs(network, chunks, hardware)]).cpu().numpy()


def features(network: Classifier, chunks: Iterable[Tensor], hardware: Hardware) -> Tensor:
    return torch.cat([output.features for output in outputs(network, chunks, hardware)])
