"""Small trainable layers beside the blocks of a frozen transformer, as in LIFT (shijxcs/LIFT)."""

import math
import threading
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

_BEFORE_MLP = ("norm2", "layernorm_after", "layer_norm2")  # as timm and transformers call that LayerNorm


def sites(backbone: nn.Module) -> list[tuple[nn.Module, nn.LayerNorm]]:
    """Each transformer block, with the LayerNorm through which the tokens enter its MLP."""
    found = []
    for block in backbone.modules():
        children = dict(block.named_children())
        norms = [children[name] for name in _BEFORE_MLP if name in children]
        is_over_tokens = norms and isinstance(norms[0], nn.LayerNorm) and "2d" not in type(norms[0]).__name__.lower()
        if is_over_tokens and any("att" in name for name in children):
            found.append((block, norms[0]))
    return found  # type: ignore[return-value]


class Adapter(nn.Module):
    """Adds s·Up(ReLU(Down(LN(x)))) to a block's output, where x enters its MLP. Up starts at 0, changing nothing.

    LIFT learns s. Here it is a multiple of the token's own spread, which is 30 times smaller in DINOv2's first blocks
    than in its last, or in ViT's. With one s for all, a rate that moves the last blocks wrecks the first.
    """

    GAIN = 4.0

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.norm, self.down, self.up = nn.LayerNorm(channels), nn.Linear(channels, width), nn.Linear(width, channels)
        nn.init.kaiming_normal_(self.down.weight, a=math.sqrt(5))
        for parameter in (self.down.bias, self.up.weight, self.up.bias):
            nn.init.zeros_(parameter)
        self._waiting: dict[int, Tensor] = {}  # by thread, since several may predict at once

    def forward(self, tokens: Tensor) -> Tensor:
        spread = tokens.detach().std(-1, correction=0, keepdim=True)
        return self.GAIN * spread * self.up(self.down(self.norm(tokens)).relu())

    def on_entering_mlp(self, norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        self._waiting[threading.get_ident()] = inputs[0]

    def on_leaving_block(self, block: nn.Module, inputs: Any, output: Any) -> Any:
        change = self(self._waiting.pop(threading.get_ident()))
        if isinstance(output, Tensor):
            return output + change.reshape_as(output)
        return output[0] + change.reshape_as(output[0]), *output[1:]


def attach(backbone: nn.Module, width: int, last: int | None) -> nn.ModuleList:
    """Freeze `backbone`, and hook a fresh adapter into each of its `last` blocks, or into all."""
    adapters = nn.ModuleList()
    for block, norm in sites(backbone.requires_grad_(False))[-(last or 0) :]:
        adapters.append(adapter := Adapter(norm.normalized_shape[-1], width))
        norm.register_forward_pre_hook(adapter.on_entering_mlp)
        block.register_forward_hook(adapter.on_leaving_block)
    return adapters


class Centred(nn.Module):
    """A body's features, less their centre and at a fixed length. Rows of length 1 then make a cosine head.

    The centre follows the batches. A fixed one lets the adapters move all features far to one side, where they would
    point the same way and learn no more.
    """

    LENGTH = 16.0
    centre: Tensor

    def __init__(self, body: nn.Module, centre: Tensor) -> None:
        super().__init__()
        self.body, self.width = body, len(centre)
        self.register_buffer("centre", centre)

    def forward(self, pixels: Tensor) -> Tensor:
        features, centre = self.body(pixels), self.centre
        if self.training:
            centre = centre.clone().lerp(
                features.mean(0), len(features) / (len(features) + 4)
            )  # a tiny batch says little
            self.centre.lerp_(centre.detach(), 0.2)
        return self.LENGTH * F.normalize(features - centre)
