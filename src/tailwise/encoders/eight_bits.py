"""Encoding in 8 bits, where that saves much time and changes the user's own images' embeddings little.

Those embeddings only stand in for the float encoder's while the head is fitted. Answers are always the float
encoder's: 8-bit rounding magnifies the last-bit differences between machines until a close call may go either way.
"""

import hashlib
import json
from dataclasses import replace

import numpy as np

from tailwise.common import files, ranks
from tailwise.common.errors import TailwiseError
from tailwise.common.progress import log
from tailwise.data.images.decode import readable_pixels
from tailwise.data.listing import Listing
from tailwise.encoders.fixed import Fixed
from tailwise.engine.hardware import Hardware

_WORTH_IT = 1e13  # multiply-adds in all; below this, making the 8-bit graph takes longer than it saves
_CHECKED = 12  # images
TOLERATED = 0.04  # the squared error of the embeddings, as a share of their variance between images


def chosen(encoder: Fixed, precision: str, hardware: Hardware, training: Listing) -> Fixed:
    """`encoder`, in 8 bits where the setting `precision` asks for that or where it pays."""
    if precision not in ("auto", "int8"):
        return encoder
    work = len(training) * _bytes(encoder) / 4 * (encoder.architecture.image_size / 16) ** 2
    if precision == "auto" and (hardware.device.type != "cpu" or work < _WORTH_IT):
        return encoder
    with ranks.in_turn():
        in_float = _layers_in_float(encoder, hardware, training)
    if (in_float := ranks.gathered(in_float)[0]) is not None:
        return replace(encoder, precision="int8", layers_in_float=tuple(in_float))
    if precision == "int8":
        raise TailwiseError("8 bits need a transformer whose embeddings they change little. Leave out --precision.")
    return encoder


def _bytes(encoder: Fixed) -> int:
    return len(encoder.source.weights or b"") if encoder.source else 0


def _layers_in_float(encoder: Fixed, hardware: Hardware, training: Listing) -> list[int] | None:
    """None if 8 bits do not suit. The verdict is cached, so that a second run need not even build the backbone."""
    rows = training.rows[np.unique(np.linspace(0, len(training) - 1, _CHECKED).astype(int))]
    pixels = readable_pixels(training.source.fetch(rows), encoder.architecture)
    key = hashlib.sha256(encoder.identity.encode() + pixels.tobytes()).hexdigest()[:32]
    if not (path := files.cache_folder() / "graphs" / f"{key}.json").exists():
        files.write(path, json.dumps(_checked(encoder, hardware, pixels)).encode())
    return json.loads(path.read_bytes())


def _checked(encoder: Fixed, hardware: Hardware, pixels: np.ndarray) -> tuple[int, ...] | None:
    from tailwise.networks.graphs import quantising, tracing
    from tailwise.serving.runner import Runner

    if len(pixels) < 2 or _bytes(encoder) > tracing.MAX_BYTES or not encoder.is_adaptable:
        return None
    log.info("Checking whether the encoder can work in 8 bits.")
    exact = encoder.embedder(hardware)(pixels)
    try:
        graph = encoder.traced()
    except TailwiseError:
        return None
    for in_float in quantising.attempts(graph, pixels):
        if len(in_float) == len(quantising.products(graph)):
            break
        rough = replace(encoder, precision="int8", layers_in_float=in_float)
        content = quantising.quantised(graph, in_float)
        if np.square(Runner(content)(pixels)[0] - exact).sum() <= TOLERATED * np.square(exact - exact.mean(0)).sum():
            files.write(rough.graph_file, content)
            return in_float
    log.info("It stays in float32, since 8 bits would change these images' embeddings too much.")
    return None
