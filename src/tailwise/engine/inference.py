"""Running a network over many images without learning from them."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from tailwise.engine.hardware import Hardware
from tailwise.networks.classifier import Classifier

Result = TypeVar("Result")  # a tensor, or a named tuple of them


def in_batches(function: Callable[[Tensor], Result], chunks: Iterable[Tensor], hardware: Hardware) -> Iterator[Result]:
    """`function` of all images in `chunks`, a batch at a time and without gradients."""
    on_cuda = hardware.device.type == "cuda"
    for chunk in chunks:
        size = max(8, 3 * (2**21 if on_cuda else 2**16) // chunk[0].numel())  # CPU: stay in cache
        for images in chunk.split(size):
            count = len(images)
            if on_cuda:  # cuDNN plans anew for every batch size, so give it few
                images = torch.cat([images, images.new_zeros(-count % (size // 4), *images.shape[1:])])
            with torch.no_grad(), hardware.autocast():
                result: Any = function(images)
            yield result._make(part[:count] for part in result) if hasattr(result, "_make") else result[:count]


def scores(network: Classifier, chunks: Iterable[Tensor], hardware: Hardware) -> Iterator[Tensor]:
    """The network is left in eval mode, here and below."""
    return in_batches(network.eval().scores, chunks, hardware)


def recognised(network: Classifier, chunks: Iterable[Tensor], hardware: Hardware) -> np.ndarray:
    return torch.cat(list(in_batches(network.eval().recognised, chunks, hardware))).cpu().numpy()


def features(network: Classifier, chunks: Iterable[Tensor], hardware: Hardware) -> Tensor:
    network.eval()
    return torch.cat(list(in_batches(lambda images: network(images).features, chunks, hardware)))
