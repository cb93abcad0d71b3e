"""One epoch's batches: shuffled, then augmented and mixed a chunk at a time."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from tailwise.augment import mixing
from tailwise.augment.curriculum import Curriculum
from tailwise.augment.pipeline import augment
from tailwise.engine.feed import Feed
from tailwise.engine.stage import Batch
from tailwise.settings import Settings
from tailwise.transfer import send


def batches(
    feed: Feed, settings: Settings, curriculum: Curriculum | None, epoch: int, rng: np.random.Generator
) -> Iterator[Batch]:
    data, size = feed.data, settings.batch_size

    def augmented(rows: np.ndarray) -> tuple[Tensor, np.ndarray]:
        labels = data.labels[rows]
        strengths = 0 if curriculum is None else curriculum.strengths(labels, rng)
        return augment(feed.take(rows), strengths, settings, rng), labels

    counts = data.counts
    by_class, present = np.argsort(data.labels, kind="stable"), np.flatnonzero(counts)

    def draw_balanced(count: int) -> tuple[Tensor, np.ndarray]:
        labels = rng.choice(present, count)
        return augmented(by_class[counts.cumsum()[labels] - 1 - rng.integers(counts[labels])])

    for rows in feed.chunks(rng.permutation(len(data)), size):
        images, labels = augmented(rows)
        mixed = None
        if settings.mix == "remix":
            mixed = mixing.remix(images, labels, size, counts, rng)
        elif settings.mix == "cmo" and mixing.cmo_is_active(epoch, settings.epochs):
            mixed = mixing.cmo(images, labels, size, draw_balanced, rng)
        columns = [images if mixed is None else mixed.images, send(labels, feed.device)]
        if mixed is not None:
            columns += [send(mixed.partners, feed.device), send(mixed.share, feed.device, torch.float32)]
        for parts in zip(*(column.split(size) for column in columns), strict=True):
            yield Batch(*parts)._replace(plain_mean=settings.mix == "remix")
