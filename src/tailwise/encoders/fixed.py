"""The fixed encoder: from an image to its embedding."""

import hashlib
import json
import timeit
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from tailwise.catalogue.samples import Samples
from tailwise.common import files
from tailwise.common.chance import own_draws
from tailwise.common.transfer import send
from tailwise.data.examples import Embeddings, Examples
from tailwise.data.listing import Listing
from tailwise.encoders.embedding import Embed, embedded
from tailwise.encoders.encoder import Encoder
from tailwise.engine.hardware import Hardware
from tailwise.engine.inference import in_batches
from tailwise.networks import adapters
from tailwise.networks.backbones.hub import Source
from tailwise.networks.backbones.pretrained import Pretrained
from tailwise.networks.body import Body, FromPixels
from tailwise.networks.classifier import Classifier
from tailwise.networks.head import Head, Names, Standardiser
from tailwise.networks.predictor import Novelty, Predictor
from tailwise.settings import Architecture, Framing

if TYPE_CHECKING:
    import onnx


@dataclass(frozen=True)
class Fixed(Encoder):
    """Preprocessing, a pretrained backbone, any adapters and a number format. It never learns, so embeddings keep."""

    role = "frozen"
    shows_lone_images = True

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
        assert self.source is not None
        return Body(self.architecture, Pretrained(self.source, self.architecture.image_size)).eval()

    def to_adapt(self) -> Body:
        """A body of its own, with fresh adapters."""
        body = self._plain()
        body.adapters = adapters.attach(
            body.backbone, self.architecture.adapter_width, self.architecture.adapter_blocks
        )
        return body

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
        """A digest of all that the embeddings depend on, but the range that is measured for deep images."""
        assert self.source is not None
        preprocessing = self.architecture.model_dump(include={*Framing.model_fields, "mean", "std", "bgr"})
        if not preprocessing["channels"]:
            del preprocessing["channels"]
        if preprocessing["pixel_range"] != "full":
            preprocessing |= {"pixel_range": "auto", "unit_floats": True}
        about = json.dumps([self.source.config, self.source.checksum, preprocessing], sort_keys=True)
        about += " ".join(map(str, self.layers_in_float))
        return f"{hashlib.sha256(about.encode() + (self.adapters or b'')).hexdigest()[:32]}-{self.precision}"

    def embedder(self, hardware: Hardware) -> Embed:
        if self.precision == "int8":
            return lambda pixels: self.in_8_bits(pixels)[0]
        hardware = Hardware(hardware.device, self.precision)

        def embed(pixels: np.ndarray) -> np.ndarray:
            hardware.place(self.body)
            images = send(pixels, hardware.device).movedim(-1, 1)
            with hardware.tuned():
                return torch.cat(list(in_batches(self.body, [images], hardware))).cpu().numpy()

        return embed

    def seconds_per_image(self, hardware: Hardware) -> float:
        """Of its pass on this machine, to tell the user how long to wait."""
        embed, side = self.embedder(hardware), self.architecture.image_size
        count = max(2, 2 ** (22 if hardware.device.type == "cuda" else 17) // side**2)
        pixels = np.zeros((count, side, side, 3), np.uint8)
        return min(timeit.repeat(lambda: embed(pixels), number=1, repeat=2)) / count

    def describe(self) -> dict[str, Any]:
        return {"encoder": self.precision}

    def load(self, listing: Listing, hardware: Hardware, *, strict: bool, framing: Framing | None = None) -> Samples:
        kept, marks, vectors = embedded(
            listing, framing or self.architecture, self.embedder(hardware), self.identity, strict
        )
        listing = listing.select(kept)
        examples = Embeddings(listing.classes, listing.labels, np.arange(len(kept)), (vectors,), self.identity)
        return Samples.of(listing, examples, marks)

    def store(self, shards: tuple[np.ndarray, ...]) -> Examples:
        return Embeddings((), np.arange(0), np.arange(0), shards, self.identity)

    def fresh(self, architecture: Architecture, data: Examples) -> Classifier:
        return Head.fresh(architecture, data)

    def predictor(self, network: Classifier, novelty: Novelty | None) -> Predictor:
        return Predictor(self.body, network, novelty)

    def halves(self, network: Classifier, novelty: Novelty | None) -> tuple[Body, Predictor]:
        return self.body, Predictor(None, network, novelty)

    def saved(self, network: Classifier) -> tuple[dict[str, Tensor], Source | None]:
        return network.state_dict(), self.source

    def opened(self, state: dict[str, Tensor], source: Source | None, classes: int) -> tuple[Self, Classifier]:
        head = Head(self.architecture, classes, Standardiser(len(state["encoder.centre"])))
        if names := {key.removeprefix("names."): value for key, value in state.items() if key.startswith("names.")}:
            head.names = Names(**names)
        return replace(self, source=source), head


def encoder_for(architecture: Architecture, **parts: Any) -> Encoder:
    """The one place where a saved model's kind is told."""
    return (Fixed if architecture.frozen else Encoder)(architecture, **parts)
