"""ResNet-32 at twice PyTorch's float32 speed on a CPU, so that our full-length runs fit on a small machine.

`python -m benchmarks.winograd ARGUMENTS` is `tailwise ARGUMENTS` with `forward` in place of ResNet-32's own.
It computes the same function and gradients in float32, up to rounding. It needs g++, and is not installed.
"""

import torch
from torch import Tensor, nn

from benchmarks.fusing import convolutions, covers, norms, shortcut
from benchmarks.winograd import chain
from tailwise.networks.backbones.resnet32 import ResNet32, pooled

_usual = ResNet32.forward


def forward(network: ResNet32, images: Tensor) -> Tensor:
    if not _covers(network, images):
        return _usual(network, images)
    first, *later = network.stages
    maps = chain.run(network.stem[0](images), None, [network.stem[1], *norms(first)], convolutions(first))
    for stage in later:
        strided, *rest = convolutions(stage)
        maps = chain.run(strided(maps), shortcut(stage, maps), norms(stage), rest)
    return pooled(maps)


def _covers(network: ResNet32, images: Tensor) -> bool:
    return covers(network, images) and not torch.is_autocast_enabled("cpu") and isinstance(network.end, nn.ReLU)
