"""ResNet-32 at twice PyTorch's float32 speed on a CPU, so that our full-length runs fit on a small machine.

`python -m benchmarks.winograd ARGUMENTS` is `tailwise ARGUMENTS` with `forward` in place of ResNet-32's own.
It computes the same function and gradients in float32, up to rounding. It needs g++, and is not installed.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.winograd import chain
from tailwise.networks.resnet32 import ResNet32, pooled

_usual = ResNet32.forward


def forward(network: ResNet32, images: Tensor) -> Tensor:
    if not _covers(network, images):
        return _usual(network, images)
    first, *later = network.stages
    maps = chain.run(network.stem[0](images), None, [network.stem[1], *_norms(first)], _convolutions(first))
    for stage in later:
        strided, *rest = _convolutions(stage)
        maps = chain.run(strided(maps), _shortcut(stage[0].shortcut, maps), _norms(stage), rest)
    return pooled(maps)


def _covers(network: ResNet32, images: Tensor) -> bool:
    """The kernels know one size, and no gradient through BatchNorm's running statistics."""
    learns = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (images, *network.parameters()))
    return (
        images.is_cpu
        and images.shape[1:] == (3, 32, 32)
        and images.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
        and isinstance(network.end, nn.ReLU)
        and all(module.training == network.training for module in network.modules())
        and (network.training or not learns)
    )


def _norms(stage: nn.Sequential) -> list[nn.BatchNorm2d]:
    return [norm for block in stage for norm in (block.norm1, block.norm2)]


def _convolutions(stage: nn.Sequential) -> list[nn.Conv2d]:
    return [convolution for block in stage for convolution in (block.conv1, block.conv2)]


def _shortcut(shortcut: nn.Module, maps: Tensor) -> Tensor:
    """What `shortcut` gives, by operations whose gradients stay channels-last."""
    maps = F.avg_pool2d(maps, 1, 2)
    if isinstance(shortcut, nn.Sequential):
        return shortcut[1](F.conv2d(maps, shortcut[0].weight))
    return F.pad(maps.permute(0, 2, 3, 1), (maps.shape[1] // 2,) * 2).permute(0, 3, 1, 2)
