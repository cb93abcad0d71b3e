"""Step 3: from listings to what the network takes, which is pixels or a fixed encoder's embeddings."""

import timeit
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from tailwise.common import ranks
from tailwise.common.errors import some
from tailwise.common.progress import log
from tailwise.common.transfer import send
from tailwise.data import unreadable
from tailwise.data.catalogue import Catalogue
from tailwise.data.decode import Loaded, decode, decode_into, readable
from tailwise.data.embedding import Embed, embed_listing
from tailwise.data.listing import Files, Listing
from tailwise.data.pictures import opens
from tailwise.data.readers import matched
from tailwise.engine.hardware import Hardware
from tailwise.engine.inference import in_batches
from tailwise.evaluation.answers import Scored
from tailwise.networks.encoder import Encoder
from tailwise.settings import Framing, Reading
from tailwise.training import reading
from tailwise.training.plan import Plan


@dataclass(frozen=True)
class Arrival:
    """The images that a phase is given."""

    training: Catalogue
    scored: Mapping[str, Scored]  # under "validation" and "test", where there are any
    originals: Sequence[Loaded] = ()  # to fetch thumbnails from

    def of_classes(self, classes: Sequence[str]) -> "Arrival":
        wanted = set(classes)  # in label order, as `extend` has them
        return replace(self, training=self.training.with_classes(c for c in self.training.classes if c in wanted))


def load(listing: Listing, framing: Framing, encoder: Encoder | None, hardware: Hardware, *, strict: bool) -> Loaded:
    """All ranks call this together."""
    if encoder is None:
        with ranks.in_turn():
            return decode(listing, framing, strict=strict)
    return embed_listing(listing, framing, embedder(encoder, hardware), encoder.identity, strict=strict)


def embedder(encoder: Encoder, hardware: Hardware) -> Embed:
    if encoder.precision == "int8":
        return lambda pixels: encoder.in_8_bits(pixels)[0]
    hardware = Hardware(hardware.device, encoder.precision)

    def embed(pixels: np.ndarray) -> np.ndarray:
        hardware.place(encoder.body)
        images = send(pixels, hardware.device).movedim(-1, 1)
        with hardware.tuned():
            return torch.cat(list(in_batches(encoder.body, [images], hardware))).cpu().numpy()

    return embed


def check(listings: Mapping[str, Listing], plan: Plan) -> None:
    """If unreadable images are to be refused, do it now, and not after the slow extraction."""
    small = plan.settings.model_copy(update={"image_size": 32})
    for listing in listings.values() if plan.encoder else ():
        if plan.settings.strict:
            readable(listing, decode_into(len, listing, small)[1], strict=True)
        elif isinstance(listing.source, Files) and not plan.settings.skip_unreadable:
            is_sound = np.array([opens(item.content) for item in listing.source.fetch(listing.rows)], dtype=bool)
            unreadable.check(listing, listing.select(is_sound).counts)


def _load_enough(
    listing: Listing, options: Reading, framing: Framing, encoder: Encoder | None, hardware: Hardware
) -> Loaded:
    loaded = load(listing, framing, encoder, hardware, strict=options.strict)
    if not options.skip_unreadable:
        unreadable.check(listing, loaded.catalogue.counts)
    return loaded


def encode(listings: Mapping[str, Listing], plan: Plan, known: Sequence[str] = ()) -> Arrival:
    settings = plan.settings
    loaded = [_load_enough(listings["train"], settings, settings, plan.encoder, plan.hardware)]
    training = loaded[0].catalogue.without_empty_classes()
    if lost := sorted(set(listings["train"].classes) - set(training.classes)):
        log.warning(f"Leaving out classes that have no readable image: {some(lost)}.")
    classes, scored = reading.checked_classes([*known, *training.classes], settings), {}
    for split, listing in listings.items():
        if split != "train":
            scored[split], original = to_score(listing, classes, settings, settings, plan.encoder, plan.hardware)
            loaded.append(original)
    return Arrival(training, scored, loaded)


def to_score(
    listing: Listing,
    classes: Sequence[str],
    options: Reading,
    framing: Framing,
    encoder: Encoder | None,
    hardware: Hardware,
) -> tuple[Scored, Loaded]:
    listing, others = matched(listing, classes, options)
    loaded = _load_enough(listing, options, framing, encoder, hardware)
    return Scored(loaded.catalogue, others), loaded


def seconds_per_image(plan: Plan) -> float:
    """Of the encoder's pass on this machine, to tell the user how long to wait."""
    assert plan.encoder is not None
    embed, side = embedder(plan.encoder, plan.hardware), plan.settings.image_size
    pixels = np.zeros(
        (max(2, 2 ** (22 if plan.hardware.device.type == "cuda" else 17) // side**2), side, side, 3), np.uint8
    )
    return min(timeit.repeat(lambda: embed(pixels), number=1, repeat=2)) / len(pixels)
