"""From a listing to what a network takes: pixels, or a frozen backbone's features."""

from dataclasses import dataclass

import numpy as np
import torch

from tailwise.data.decode import decode
from tailwise.data.features import extract
from tailwise.data.imageset import ImageSet
from tailwise.data.listing import Listing
from tailwise.engine.hardware import Hardware
from tailwise.engine.inference import in_batches
from tailwise.networks.encoders import Extractor
from tailwise.settings import Framing
from tailwise.transfer import send


@dataclass(frozen=True)
class Intake:
    framing: Framing
    extractor: Extractor | None
    hardware: Hardware
    strict: bool

    def __call__(self, listing: Listing) -> ImageSet:
        extractor, hardware = self.extractor, self.hardware
        if extractor is None:
            return decode(listing, self.framing, strict=self.strict)

        def embed(pixels: np.ndarray) -> np.ndarray:
            hardware.place(extractor.encoder)
            images = send(pixels, hardware.device).movedim(-1, 1)
            return torch.cat(list(in_batches(extractor.encoder, [images], hardware))).cpu().numpy()

        with hardware.tuned():
            return extract(
                listing, self.framing, embed, f"{extractor.identity}-{hardware.precision}", strict=self.strict
            )
