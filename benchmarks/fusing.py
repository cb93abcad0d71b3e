"""What `winograd` and `amx` share: the parts of ResNet-32 that their kernels take, and the compiler."""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tailwise.networks.backbones.resnet32 import ResNet32


def covers(network: ResNet32, images: Tensor) -> bool:
    """The kernels know one size, and no gradient through BatchNorm's running statistics."""
    learns = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (images, *network.parameters()))
    return (
        images.is_cpu
        and images.shape[1:] == (3, 32, 32)
        and images.dtype == torch.float32
        and all(module.training == network.training for module in network.modules())
        and (network.training or not learns)
    )


def norms(stage: nn.Sequential) -> list[nn.BatchNorm2d]:
    return [norm for block in stage for norm in (block.norm1, block.norm2)]


def convolutions(stage: nn.Sequential) -> list[nn.Conv2d]:
    return [convolution for block in stage for convolution in (block.conv1, block.conv2)]


def shortcut(stage: nn.Sequential, maps: Tensor) -> Tensor:
    """What the stage's first shortcut gives, by operations whose gradients stay channels-last."""
    maps, layers = F.avg_pool2d(maps, 1, 2), stage[0].shortcut
    if isinstance(layers, nn.Sequential):
        return layers[1](F.conv2d(maps, layers[0].weight))
    return F.pad(maps.permute(0, 2, 3, 1), (maps.shape[1] // 2,) * 2).permute(0, 3, 1, 2)


def channels_last(maps: Tensor) -> Tensor:
    return maps.contiguous(memory_format=torch.channels_last)


def pointers(*tensors: Tensor | None) -> ctypes.Array:
    return (ctypes.c_void_p * len(tensors))(*[None if tensor is None else tensor.data_ptr() for tensor in tensors])


def compiled(source: Path, *flags: str) -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "kernels.so")
        command = ["g++", "-O3", "-fno-strict-aliasing", "-shared", "-fPIC", *flags, source, "-o", library]
        subprocess.run(command, check=True)
        return ctypes.CDLL(str(library))
