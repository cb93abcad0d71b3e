"""`tailwise predict`: a model's responses to any number of images, a block at a time."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

from tailwise.common.transfer import send
from tailwise.data.images.decode import Block, blocks
from tailwise.data.listing import Item
from tailwise.engine.hardware import Hardware
from tailwise.engine.inference import in_batches
from tailwise.networks.body import FromPixels
from tailwise.networks.predictor import Decision, Response
from tailwise.serving.answering import Decided
from tailwise.store.trained import Trained


def responses(trained: Trained, items: Iterable[Item], hardware: Hardware) -> Iterator[tuple[Block, Response]]:
    for block, parts in _through(trained.predictor(), trained, items, hardware):
        yield block, Response._make(torch.cat(column).cpu() for column in zip(*parts, strict=True))


def embeddings(trained: Trained, items: Iterable[Item], hardware: Hardware) -> Iterator[tuple[Block, np.ndarray]]:
    body = FromPixels(trained.halves()[0]).eval()
    for block, parts in _through(body, trained, items, hardware):
        yield block, torch.cat(parts).cpu().numpy()


def _through(
    module: nn.Module, trained: Trained, items: Iterable[Item], hardware: Hardware
) -> Iterator[tuple[Block, list[Any]]]:
    for block in blocks(items, trained.network.architecture):
        hardware.place(module)
        with hardware.tuned():
            parts = list(in_batches(module, [send(block.pixels, hardware.device)], hardware))
        yield block, parts


def decided(block: Block, response: Response, decision: Decision) -> Decided:
    return Decided(block, *(part.numpy() for part in decision(response.logits, response.distances)))
