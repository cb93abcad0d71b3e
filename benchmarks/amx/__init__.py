"""ResNet-32 at about twice PyTorch's bf16 speed on a Xeon with AMX, for our full-length runs.

`python -m benchmarks.amx ARGUMENTS` is `tailwise ARGUMENTS` with `forward` and `maps` in place of ResNet-32's own.
They compute the same function and gradients, up to bf16's rounding. They need g++, and are not installed.
"""

import torch
from torch import Tensor, nn

from benchmarks.amx import chain
from benchmarks.fusing import convolutions, covers, norms, shortcut
from tailwise.networks.backbones.resnet32 import ResNet32, pooled

_usual, _usual_maps = ResNet32.forward, ResNet32.maps


def forward(network: ResNet32, images: Tensor) -> Tensor:
    return pooled(_stages(network, images, True)[-1]) if _covers(network, images) else _usual(network, images)


def maps(network: ResNet32, images: Tensor) -> list[Tensor]:
    return _stages(network, images, False) if _covers(network, images) else _usual_maps(network, images)


def _stages(network: ResNet32, images: Tensor, relu: bool) -> list[Tensor]:
    """Each stage's output; the first two after their ReLU only if `relu`."""
    first, *later = network.stages
    ends = [chain.run(network.stem[0](images), None, [network.stem[1], *norms(first)], convolutions(first), relu)]
    for stage, last_relu in zip(later, (relu, isinstance(network.end, nn.ReLU)), strict=True):
        strided, *rest = convolutions(stage)
        active = ends[-1] if relu else ends[-1].relu()
        ends.append(chain.run(strided(active), shortcut(stage, active), norms(stage), rest, last_relu))
    return ends


def _covers(network: ResNet32, images: Tensor) -> bool:
    return covers(network, images) and torch.is_autocast_enabled("cpu")
