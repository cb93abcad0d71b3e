"""A network's body: from pixels, through a backbone, to features."""

from typing import Any

import torch
from torch import Tensor, nn

from tailwise.networks.backbones.pretrained import Pretrained
from tailwise.networks.backbones.resnet32 import ExpertResNet32, ResNet32, pooled
from tailwise.settings import Architecture


class Body(nn.Module):
    """Takes (N, 3, H, W) pixels from 0 to 255. Without a `backbone`, it draws a fresh ResNet-32."""

    mean: Tensor
    std: Tensor

    def __init__(self, architecture: Architecture, backbone: Pretrained | None = None) -> None:
        super().__init__()
        for name, values in (("mean", architecture.mean), ("std", architecture.std)):
            self.register_buffer(name, 255 * torch.tensor(values).view(1, 3, 1, 1), persistent=False)
        self.bgr = architecture.bgr
        self.backbone = backbone or _own_backbone(architecture)
        self.width = self.backbone.width
        self.adapters: nn.ModuleList | None = None
        self.branches = None
        if architecture.variant == "branches":  # MAFDRC's: the last map goes through an old and a new BatchNorm
            self.branches = nn.ModuleList(nn.BatchNorm2d(self.width) for _ in range(2))
            self.width *= 2

    def normalised(self, pixels: Tensor) -> Tensor:
        pixels = pixels.flip(1) if self.bgr else pixels
        return ((pixels - self.mean) / self.std).contiguous(memory_format=torch.channels_last)

    def forward(self, pixels: Tensor) -> Tensor:
        if self.branches is None:
            return self.backbone(self.normalised(pixels)).float()
        last = self.maps(pixels)[-1]
        return torch.cat([pooled(branch(last)) for branch in self.branches], 1).float()

    def maps(self, pixels: Tensor) -> list[Tensor]:
        """The feature map of each of a ResNet's stages."""
        return self.backbone.maps(self.normalised(pixels))


class FromPixels(nn.Module):
    """A body that takes (N, H, W, 3) 8-bit pixels."""

    def __init__(self, body: Body) -> None:
        super().__init__()
        self.body = body

    def forward(self, pixels: Tensor) -> Tensor:
        return self.body(pixels.float().permute(0, 3, 1, 2))  # TensorRT transposes no 8-bit tensor


def _own_backbone(architecture: Architecture) -> Any:
    variant = architecture.variant
    if variant.endswith("experts"):
        return ExpertResNet32(wide=variant == "wide-experts")
    return ResNet32(
        conv_shortcuts=architecture.backbone == "resnet32-conv",
        last_relu=variant not in ("signed", "unrectified"),  # LUCIR and PODNet let features be negative
        relus_between_blocks=variant != "unrectified",
    )
