"""The fixed encoder: from an image to its embedding."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.torch

from tailwise.common import files
from tailwise.common.chance import own_draws
from tailwise.networks import adapters
from tailwise.networks.backbones.hub import Source
from tailwise.networks.backbones.pretrained import Pretrained
from tailwise.networks.body import Body, FromPixels
from tailwise.settings import Architecture, Framing

if TYPE_CHECKING:
    import onnx


@dataclass(frozen=True)
class Encoder:
    """Preprocessing, a pretrained backbone, any adapters and a number format. It never learns, so embeddings keep."""

    architecture: Architecture
    source: Source
    precision: str = "float32"
    adapters: bytes | None = field(default=None, repr=False)  # their weights, once they are trained
    layers_in_float: tuple[int, ...] = ()  # which 8 bits would harm

    def __getstate__(self) -> dict[str, Any]:
        """What is built from the fields is left out of a pickle, and built again when it is needed."""
        return {part.name: getattr(self, part.name) for part in fields(self)}

    @cached_property
    def body(self) -> Body:
        """Built only when an image's embedding is not in the cache."""
        if self.adapters is None:
            return self._plain()
        with own_draws():
            body = self.to_adapt()
        assert body.adapters is not None
        body.adapters.load_state_dict(safetensors.torch.load(self.adapters))
        return body.eval()

    def _plain(self) -> Body:
        return Body(self.architecture, Pretrained(self.source, self.architecture.image_size)).eval()

    def to_adapt(self) -> Body:
        """A body of its own, with fresh adapters."""
        body = self._plain()
        body.adapters = adapters.attach(
            body.backbone, self.architecture.adapter_width, self.architecture.adapter_blocks
        )
        return body

    def in_float(self, precision: str = "float32") -> "Encoder":
        return replace(self, precision=precision, layers_in_float=())

    def traced(self) -> "onnx.ModelProto":
        from tailwise.networks.graphs import tracing

        return tracing.traced(FromPixels(self.body), self.architecture.image_size, ["embeddings"])

    @property
    def graph_file(self) -> Path:
        return files.cache_folder() / "graphs" / f"{self.identity}.onnx"

    @cached_property
    def in_8_bits(self) -> Callable[[np.ndarray], list[np.ndarray]]:
        """From pixels, on the CPU."""
        from tailwise.networks.graphs import quantising
        from tailwise.serving.runner import Runner

        if not self.graph_file.exists():
            files.write(self.graph_file, quantising.quantised(self.traced(), self.layers_in_float))
        return Runner(self.graph_file)

    @property
    def is_adaptable(self) -> bool:
        return bool(adapters.sites(self.body.backbone))

    @cached_property
    def identity(self) -> str:
        """A digest of all that the embeddings depend on."""
        preprocessing = self.architecture.model_dump(include={*Framing.model_fields, "mean", "std", "bgr"})
        about = json.dumps([self.source.config, self.source.checksum, preprocessing], sort_keys=True)
        about += " ".join(map(str, self.layers_in_float))
        return f"{hashlib.sha256(about.encode() + (self.adapters or b'')).hexdigest()[:32]}-{self.precision}"
