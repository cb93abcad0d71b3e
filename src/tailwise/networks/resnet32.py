"""ResNet-32 for small images (He et al., "Deep Residual Learning for Image Recognition")."""

import torch.nn.functional as F
from torch import Tensor, nn


class _PaddedShortcut(nn.Module):
    """Every other row and column, with zero channels before and after: a shortcut without parameters."""

    def forward(self, maps: Tensor) -> Tensor:
        added = maps.shape[1] // 2
        return F.pad(maps[:, :, ::2, ::2], (0, 0, 0, 0, added, added))


class _Block(nn.Module):
    def __init__(self, inputs: int, width: int, conv_shortcuts: bool) -> None:
        super().__init__()
        stride = width // inputs
        self.conv1 = nn.Conv2d(inputs, width, 3, stride, padding=1, bias=False)
        self.norm1 = nn.BatchNorm2d(width)
        self.conv2 = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.norm2 = nn.BatchNorm2d(width)
        self.shortcut: nn.Module
        if stride == 1:
            self.shortcut = nn.Identity()
        elif conv_shortcuts:
            self.shortcut = nn.Sequential(nn.Conv2d(inputs, width, 1, stride, bias=False), nn.BatchNorm2d(width))
        else:
            self.shortcut = _PaddedShortcut()

    def forward(self, maps: Tensor) -> Tensor:
        residual = self.norm2(self.conv2(self.norm1(self.conv1(maps)).relu_()))
        return residual.add_(self.shortcut(maps)).relu_()


class ResNet32(nn.Module):
    """Three stages of five blocks, 16, 32 and 64 wide.

    The long-tailed literature uses zero-padded shortcuts and fan-in initialisation; the incremental
    literature uses 1×1 convolutions (`conv_shortcuts`) and fan-out.
    """

    width = 64

    def __init__(self, conv_shortcuts: bool) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU(inplace=True))
        stages = (
            nn.Sequential(*(_Block(first, width, conv_shortcuts) for first in (inputs, *[width] * 4)))
            for inputs, width in ((16, 16), (16, 32), (32, 64))
        )
        self.stages = nn.Sequential(*stages)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out" if conv_shortcuts else "fan_in")

    def forward(self, images: Tensor) -> Tensor:
        return F.adaptive_avg_pool2d(self.stages(self.stem(images)), 1).flatten(1)
