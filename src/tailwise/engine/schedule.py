"""The learning rate of each epoch."""

import math

from tailwise.settings import Schedule


def epoch_at(fraction: float, epochs: int) -> int:
    """The epoch, counted from 0, at which `fraction` of the run has passed; never the first."""
    return max(1, int(fraction * epochs + 1e-9))


def learning_rate(settings: Schedule, epoch: int) -> float:
    warmup = min(settings.warmup_epochs, settings.epochs // 4)
    if epoch < warmup:
        return settings.learning_rate * (epoch + 1) / warmup
    if settings.schedule == "cosine":
        return settings.learning_rate * (1 + math.cos(math.pi * (epoch - warmup) / (settings.epochs - warmup))) / 2
    drops = sum(epoch >= epoch_at(milestone, settings.epochs) for milestone in settings.milestones)
    return settings.learning_rate * settings.rate_drop**drops
