"""The fixed encoder: from an image to its embedding."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property

from tailwise.networks.backbones.hub import Source
from tailwise.networks.backbones.pretrained import Pretrained
from tailwise.networks.body import Body
from tailwise.settings import Architecture, Framing


@dataclass(frozen=True)
class Encoder:
    """Preprocessing, a pretrained backbone and a number format. It never learns, so its embeddings keep."""

    architecture: Architecture
    source: Source
    precision: str = "float32"

    @cached_property
    def body(self) -> Body:
        """Built only when an image's embedding is not in the cache."""
        return Body(self.architecture, Pretrained(self.source, self.architecture.image_size)).eval()

    @cached_property
    def identity(self) -> str:
        """A digest of all that the embeddings depend on."""
        preprocessing = self.architecture.model_dump(include={*Framing.model_fields, "mean", "std", "bgr"})
        about = json.dumps([self.source.config, self.source.checksum, preprocessing], sort_keys=True)
        return f"{hashlib.sha256(about.encode()).hexdigest()[:32]}-{self.precision}"
