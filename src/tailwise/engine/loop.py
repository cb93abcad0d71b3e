"""Running a phase's stages, epoch by epoch, from wherever the checkpoint left off."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tailwise.augment.curriculum import Curriculum
from tailwise.catalogue.originals import Originals
from tailwise.common import deadline, progress
from tailwise.common.chance import own_draws
from tailwise.common.errors import TailwiseError
from tailwise.common.progress import log
from tailwise.engine.checkpoint import Checkpoint
from tailwise.engine.epochs import Epochs
from tailwise.engine.hardware import Hardware
from tailwise.engine.schedule import learning_rate
from tailwise.engine.stage import Stage, Stages
from tailwise.networks import kernels
from tailwise.networks.classifier import Classifier
from tailwise.settings import Schedule


@dataclass(frozen=True)
class Loop:
    hardware: Hardware
    seed: tuple[int, ...]
    checkpoint: Checkpoint
    curriculum: Curriculum | None
    evaluate: Callable[[Classifier], dict[str, Any]]  # scores by the name of their split
    record: Callable[[dict[str, Any]], None] = lambda record: None  # hears of each finished epoch
    originals: Originals | None = None

    def run(self, stages: Stages) -> Classifier:
        """Train each stage, and return what `stages` returns.

        On a resume the method's code runs again from the top, and a finished stage is restored instead of
        trained. So the method rebuilds its own networks, and needs no code for resuming.
        """
        with self.hardware.tuned(), kernels.using(self.hardware.kernels):
            number = 0
            while True:
                try:
                    with self._seeded(number, 0):
                        stage = next(stages)
                except StopIteration as end:
                    return end.value.eval()
                self._run_stage(number, stage)
                number += 1

    @contextmanager
    def _seeded(self, stage: int, point: int) -> Iterator[np.random.Generator]:
        """Make the block depend on this point of the run alone, and not on what went before."""
        rng = np.random.default_rng([*self.seed, stage, point])
        with own_draws(int(rng.integers(2**63)), self.hardware.device):
            yield rng

    def _run_stage(self, number: int, stage: Stage) -> None:
        epochs = Epochs(stage, self.hardware, self.curriculum, self.originals)
        levels = {} if self.curriculum is None else {"levels": torch.from_numpy(self.curriculum.levels)}
        done, total = self.checkpoint.epochs_done(number), stage.settings.epochs
        if done:
            state = self.checkpoint.state(number)
            for name, value in levels.items():
                value.copy_(state.pop(name))
            epochs.step.restore(state)
            log.info(f"Resuming after epoch {done} of {total}.")
        if self.checkpoint.path is not None and done < total:
            deadline.check()
        started = logged = time.perf_counter()
        saved, interval = -math.inf, self.hardware.checkpoint_seconds
        with progress.bar("Training" + f", stage {number + 1}" * (number > 0), total, done) as advance:
            for epoch in range(done, total):
                with self._seeded(number, epoch + 1) as rng:
                    record = self._run_epoch(epochs, epoch, rng, advance)
                if is_due := time.perf_counter() >= saved + interval or epoch + 1 == total:
                    self.checkpoint.save(number, epochs.step.state() | levels, record)
                    saved = time.perf_counter()
                else:
                    self.checkpoint.note(number, record)
                self.record(self.checkpoint.history[-1])
                if (now := time.perf_counter()) > logged + 1 or epoch + 1 == total:  # a head learns too fast to read
                    log.info(_summary(record, total, (now - started) / (epoch + 1 - done) * (total - epoch - 1)))
                    logged = now
                if is_due and self.checkpoint.path is not None and epoch + 1 < total:
                    deadline.check(interval + sum(record["seconds"].values()))

    def _run_epoch(
        self, epochs: Epochs, epoch: int, rng: np.random.Generator, advance: Callable[[float], None]
    ) -> dict[str, Any]:
        settings = epochs.stage.settings
        times = [time.perf_counter()]
        epochs.probe(rng)
        times.append(time.perf_counter())
        loss = epochs.train(epoch, rng, advance)
        if not epochs.step.is_finite():
            kept = self.checkpoint.path is not None and self.checkpoint.history
            raise diverged(epoch, f" The last good checkpoint is {self.checkpoint.path}." if kept else "")
        times.append(time.perf_counter())
        scores = self.evaluate(epochs.stage.network) if is_scored(settings, epoch) else {}
        times.append(time.perf_counter())
        return {
            "epoch": epoch + 1,
            "loss": loss,
            "learning_rate": learning_rate(settings, epoch),
            "seconds": dict(zip(("probe", "train", "evaluate"), np.diff(times).round(3).tolist(), strict=True)),
            **scores,
            "levels": None if self.curriculum is None else self.curriculum.levels.tolist(),
        }


def is_scored(settings: Schedule, epoch: int) -> bool:
    return bool(settings.evaluate_every) and (epoch + 1) % settings.evaluate_every == 0


def diverged(epoch: int, more: str = "") -> TailwiseError:
    return TailwiseError(
        f"The loss or the weights stopped being finite in epoch {epoch + 1}; try a lower learning_rate.{more}"
    )


def _summary(record: dict[str, Any], epochs: int, seconds_left: float) -> str:
    parts = [f"epoch {record['epoch']}/{epochs}", f"loss {record['loss']:.3f}"]
    if record["levels"] is not None:
        parts.append(f"mean level {np.mean(record['levels']):.1f}")
    parts += [f"{split} {record[split]['accuracy']:.1%}" for split in ("validation", "test") if split in record]
    return "  ".join([*parts, f"{progress.duration(seconds_left)} left"])
