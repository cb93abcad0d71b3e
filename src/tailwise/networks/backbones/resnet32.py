"""ResNet-32 for small images (He et al., "Deep Residual Learning for Image Recognition")."""

from functools import partial
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tailwise.networks.kernels import stages
from tailwise.networks.outputs import EXPERTS

BLOCKS = 5  # in each stage


class _PaddedShortcut(nn.Module):
    """Every other row and column, with zero channels before and after: a shortcut without parameters."""

    def forward(self, maps: Tensor) -> Tensor:
        added = maps.shape[1] // 2
        return F.pad(maps[:, :, ::2, ::2], (0, 0, 0, 0, added, added))


class _Block(nn.Module):
    """It ends before its last ReLU, which the next block applies unless it is told not to."""

    def __init__(self, inputs: int, width: int, conv_shortcuts: bool) -> None:
        super().__init__()
        self.rectifies = True
        stride = 1 if width == inputs else 2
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
        maps = maps.relu_() if self.rectifies else maps
        return self.norm2(self.conv2(self.norm1(self.conv1(maps)).relu_())).add_(self.shortcut(maps))


def _stem() -> nn.Module:
    return nn.Sequential(nn.Conv2d(3, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16))


def _stage(inputs: int, width: int, conv_shortcuts: bool) -> nn.Module:
    return nn.Sequential(*(_Block(first, width, conv_shortcuts) for first in (inputs, *[width] * (BLOCKS - 1))))


def _initialise(network: nn.Module, mode: Literal["fan_in", "fan_out"]) -> None:
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, mode=mode)


def pooled(maps: Tensor) -> Tensor:
    return F.adaptive_avg_pool2d(maps, 1).flatten(1)


class ResNet32(nn.Module):
    """Three stages of five blocks, 16, 32 and 64 wide.

    The long-tailed literature uses zero-padded shortcuts and fan-in initialisation; the incremental
    literature uses 1×1 convolutions (`conv_shortcuts`) and fan-out.
    """

    width = 64

    def __init__(self, conv_shortcuts: bool, last_relu: bool = True, relus_between_blocks: bool = True) -> None:
        super().__init__()
        self.stem, self.end = _stem(), nn.ReLU(inplace=True) if last_relu else nn.Identity()
        self.stages = nn.Sequential(*(_stage(*widths, conv_shortcuts) for widths in ((16, 16), (16, 32), (32, 64))))
        self.rectifies = relus_between_blocks
        blocks = [module for module in self.modules() if isinstance(module, _Block)]
        for block in blocks[1:]:  # the first has the stem's
            block.rectifies = relus_between_blocks
        _initialise(self, "fan_out" if conv_shortcuts else "fan_in")

    def forward(self, images: Tensor) -> Tensor:
        if fast := self._kernels(images):
            return pooled(self._on_kernels(fast, images, relu=self.rectifies)[-1])
        return pooled(self.end(self.stages(self.stem(images))))

    def maps(self, images: Tensor) -> list[Tensor]:
        """Each stage's output before its ReLU; the last as it is pooled."""
        if fast := self._kernels(images):
            return self._on_kernels(fast, images, relu=False)
        maps = [self.stem(images)]
        for stage in self.stages:
            maps.append(stage(maps[-1].clone()))
        return [*maps[1:-1], self.end(maps[-1])]

    def _kernels(self, images: Tensor) -> Any:
        fast = stages.covering(self, images)
        return fast if fast and (self.rectifies or fast.COVERS_UNRECTIFIED) else None

    def _on_kernels(self, fast: Any, images: Tensor, *, relu: bool) -> list[Tensor]:
        """Each stage's output; the first two after their ReLU only if `relu`."""
        first, *later = self.stages
        ends = [stages.first(fast, self.stem, first, images, relu=relu)]
        for stage, last in zip(later, (relu, isinstance(self.end, nn.ReLU)), strict=True):
            before = ends[-1].relu() if self.rectifies and not relu else ends[-1]
            ends.append(stages.later(fast, stage, before, relu=last))
        return ends


class ExpertResNet32(nn.Module):
    """One first stage, and later stages for each expert. Their features lie side by side.

    RIDE's are narrow, with 1×1 shortcuts. BalPoE's are `wide`, which is as in ResNet-32.
    """

    def __init__(self, wide: bool = False) -> None:
        super().__init__()
        middle, last = (32, 64) if wide else (24, 48)
        self.width, self.wide = EXPERTS * last, wide
        self.shared = nn.Sequential(_stem(), _stage(16, 16, True))
        self.experts: Any = nn.ModuleList(
            nn.Sequential(_stage(16, middle, not wide), _stage(middle, last, not wide)) for _ in range(EXPERTS)
        )
        _initialise(self, "fan_in")

    def forward(self, images: Tensor) -> Tensor:
        fast = stages.covering(self, images)
        shared = stages.first(fast, self.shared[0], self.shared[1], images, relu=True) if fast else self.shared(images)
        if fast and (self.wide or fast.COVERS_EXPERTS):
            later = partial(stages.later, fast, relu=True)
            return torch.cat([pooled(later(third, later(second, shared))) for second, third in self.experts], 1)
        return torch.cat([pooled(expert(shared.clone()).relu_()) for expert in self.experts], 1)
