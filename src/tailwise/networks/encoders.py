"""Encoders: from what a data set stores, pixels or a frozen backbone's features, to what a head reads."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor, nn

from tailwise.networks.backbones.hub import Source
from tailwise.networks.backbones.pretrained import Pretrained
from tailwise.networks.backbones.resnet32 import ExpertResNet32, ResNet32, pooled
from tailwise.settings import Architecture, Framing


class Encoder(nn.Module):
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
        self.branches = None
        if architecture.head == "branches":  # MAFDRC's: the last map goes through an old and a new BatchNorm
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


def _own_backbone(architecture: Architecture) -> Any:
    if architecture.head == "experts":
        return ExpertResNet32()
    signed = architecture.head in ("scaled-cosine", "proxies")  # LUCIR and PODNet let features be negative
    return ResNet32(conv_shortcuts=architecture.backbone == "resnet32-conv", last_relu=not signed)


class Standardiser(nn.Module):
    """Centres stored features and gives them one typical length, so that one rate and penalty suit any backbone."""

    LENGTH = 10.0
    centre: Tensor
    scale: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("scale", torch.ones(()))

    @classmethod
    def fitted(cls, features: Tensor) -> Self:
        fitted = cls(features.shape[1])
        variance, fitted.centre = torch.var_mean(features, 0, correction=0)
        fitted.scale = cls.LENGTH / variance.sum().sqrt().clamp(min=1e-6)
        return fitted

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.centre) * self.scale


@dataclass(frozen=True)
class Extractor:
    """A frozen backbone. It is built only when an image's features are not in the cache."""

    architecture: Architecture
    source: Source

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.architecture, Pretrained(self.source, self.architecture.image_size)).eval()

    @cached_property
    def identity(self) -> str:
        """A digest of all that the features depend on."""
        preprocessing = self.architecture.model_dump(include={*Framing.model_fields, "mean", "std", "bgr"})
        about = json.dumps([self.source.config, self.source.checksum, preprocessing], sort_keys=True)
        return hashlib.sha256(about.encode()).hexdigest()[:32]
