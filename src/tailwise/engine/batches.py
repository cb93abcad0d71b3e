"""One epoch's batches: augmented and mixed a chunk at a time."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from tailwise.augment import mixing
from tailwise.augment.curriculum import Curriculum
from tailwise.augment.pipeline import augment
from tailwise.common import ranks
from tailwise.common.transfer import send
from tailwise.data.examples import ImageSet
from tailwise.engine.feed import Feed
from tailwise.engine.samplers import one_of_each
from tailwise.engine.stage import Batch, Stage


def dealt(order: np.ndarray, batch_size: int) -> np.ndarray:
    """This rank's part of each batch. None has a lone image, whose 1×1 maps BatchNorm could not take."""
    if len(order) % batch_size == 1:
        order = np.append(order, order[0])
    return np.concatenate([ranks.share(rows, 2) for rows in np.split(order, range(batch_size, len(order), batch_size))])


def batches(
    stage: Stage, feed: Feed, order: np.ndarray, curriculum: Curriculum | None, epoch: int, rng: np.random.Generator
) -> Iterator[Batch]:
    """`order` is this rank's, from `dealt`."""
    data, settings, rng = feed.data, stage.settings, ranks.own(rng)
    size = len(dealt(np.arange(settings.batch_size), settings.batch_size))

    def augmented(rows: np.ndarray) -> tuple[Tensor, np.ndarray]:
        labels = data.labels[rows]
        strengths = 0 if curriculum is None else curriculum.strengths(labels, rng)
        values = feed.to_augment(rows, settings, rng)
        return augment(values, strengths, settings, rng) if isinstance(data, ImageSet) else values, labels

    def draw_balanced(count: int) -> tuple[Tensor, np.ndarray]:
        return augmented(one_of_each(data, rng.choice(np.flatnonzero(data.counts), count), rng))

    for rows in feed.chunks(order, size):
        images, labels = augmented(rows)
        mixed = None
        if settings.mix == "remix":
            mixed = mixing.remix(images, labels, size, data.counts, rng)
        elif settings.mix == "mixup":
            mixed = mixing.mixup(images, labels, size, rng)
        elif settings.mix == "cmo" and mixing.cmo_is_active(epoch, settings.epochs):
            mixed = mixing.cmo(images, labels, size, draw_balanced, rng)
        columns = {"images": images if mixed is None else mixed.images, "labels": send(labels, feed.device)}
        if mixed is not None:
            columns["partners"] = send(mixed.partners, feed.device)
            columns["share"] = send(mixed.share, feed.device, torch.float32)
        if stage.views is not None:
            columns["views"] = stage.views(feed.take(rows), rng)
        for start in range(0, len(rows), size):
            parts = {name: column[start : start + size] for name, column in columns.items()}
            yield Batch(**parts, plain_mean=settings.mix == "remix")
