"""The learning rate of each epoch, or of each step."""

import math

from tailwise.settings import Schedule


def epoch_at(fraction: float, epochs: int) -> int:
    """The epoch, counted from 0, at which `fraction` of the run has passed; never the first."""
    return max(1, int(fraction * epochs + 1e-9))


def learning_rate(settings: Schedule, epoch: int, done: float = 0.5) -> float:
    """`done` is the share of the epoch. Only one-cycle, which is for runs of a few epochs, changes within one."""
    if settings.schedule == "one-cycle":
        now, top = epoch + done, min(settings.warmup_epochs, settings.epochs / 4)
        falling = (1 + math.cos(math.pi * (now - top) / (settings.epochs - top))) / 2
        return settings.learning_rate * (now / top if now < top else falling)
    warmup = min(settings.warmup_epochs, settings.epochs // 4)
    if epoch < warmup:
        return settings.learning_rate * (epoch + 1) / warmup
    if settings.schedule == "cosine":
        return settings.learning_rate * (1 + math.cos(math.pi * (epoch - warmup) / (settings.epochs - warmup))) / 2
    drops = sum(epoch >= epoch_at(milestone, settings.epochs) for milestone in settings.milestones)
    return settings.learning_rate * settings.rate_drop**drops
