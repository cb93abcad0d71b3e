"""Handing the stages of ResNet-32 to the kernels."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tailwise.networks import kernels


def covering(network: nn.Module, images: Tensor) -> Any:
    """The kernels to use, if any. They know one size, and no gradient through BatchNorm's running statistics."""
    module = kernels.active()
    if module is None or not images.is_cpu or images.shape[1:] != (3, 32, 32) or images.dtype != torch.float32:
        return None
    learns = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (images, *network.parameters()))
    is_uniform = all(part.training == network.training for part in network.modules())
    return module if is_uniform and (network.training or not learns) else None


def first(module: Any, stem: Any, stage: Any, images: Tensor, *, relu: bool) -> Tensor:
    norms, relus = [stem[1], *_norms(stage)], [True, *_relus(stage, relu)]
    return module.run(stem[0](images), None, norms, _convolutions(stage), relus)


def later(module: Any, stage: Any, maps: Tensor, *, relu: bool) -> Tensor:
    """`maps` are the stage before's, after their ReLU if they have one."""
    strided, *rest = _convolutions(stage)
    return module.run(strided(maps), _shortcut(stage[0].shortcut, maps), _norms(stage), rest, _relus(stage, relu))


def _norms(stage: Any) -> list[nn.BatchNorm2d]:
    return [norm for block in stage for norm in (block.norm1, block.norm2)]


def _relus(stage: Any, last: bool) -> list[bool]:
    """Whether one follows each norm."""
    ends = [*(block.rectifies for block in stage[1:]), last]
    return [relu for end in ends for relu in (True, end)]


def _convolutions(stage: Any) -> list[nn.Conv2d]:
    return [convolution for block in stage for convolution in (block.conv1, block.conv2)]


def _shortcut(layers: Any, maps: Tensor) -> Tensor:
    """What a stage's first shortcut gives, by operations whose gradients stay channels-last."""
    maps = F.avg_pool2d(maps, 1, 2)
    if isinstance(layers, nn.Sequential):
        return layers[1](F.conv2d(maps, layers[0].get_parameter("weight")))
    return F.pad(maps.permute(0, 2, 3, 1), (maps.shape[1] // 2,) * 2).permute(0, 3, 1, 2)
