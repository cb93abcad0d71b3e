"""The work of one epoch: the curriculum's probe, then a pass over the data."""

from collections.abc import Callable

import numpy as np

from tailwise.augment.curriculum import Curriculum
from tailwise.augment.pipeline import augment
from tailwise.catalogue.originals import Originals
from tailwise.common import ranks
from tailwise.engine.batches import batches, dealt
from tailwise.engine.feed import Feed
from tailwise.engine.hardware import Hardware
from tailwise.engine.inference import recognised
from tailwise.engine.schedule import learning_rate
from tailwise.engine.stage import Stage
from tailwise.engine.step import Graphed, Step


class Epochs:
    """A stage on its device, ready to train."""

    def __init__(
        self, stage: Stage, hardware: Hardware, curriculum: Curriculum | None, originals: Originals | None = None
    ) -> None:
        self.stage, self.hardware, self.curriculum = stage, hardware, curriculum
        self.feed = Feed(stage.data, hardware.device, originals)
        self.step = Step(stage, hardware)
        self._take_step = (
            Graphed(self.step) if hardware.cuda_graphs and stage.settings.optimiser == "sgd" else self.step
        )

    def probe(self, rng: np.random.Generator) -> None:
        if self.curriculum is None or self.stage.settings.curriculum == "fixed":
            return

        own = ranks.own(rng)

        def predict_part(rows: np.ndarray, strength: int) -> np.ndarray:
            chunks = (self.feed.to_augment(part, self.stage.settings, own) for part in self.feed.chunks(rows))
            augmented = (augment(images, strength, self.stage.settings, own) for images in chunks)
            return recognised(self.stage.network, augmented, self.hardware)

        def predict(rows: np.ndarray, strength: int) -> np.ndarray:
            return ranks.spread(lambda part: predict_part(part, strength), rows)

        self.curriculum.update(self.stage.data.labels, predict, rng)

    def train(self, epoch: int, rng: np.random.Generator, advance: Callable[[float], None]) -> float:
        """Return the mean loss. `advance` hears of each step, as a share of the epoch."""
        self.step.train()
        for module in (*self.stage.in_eval_mode, *self.stage.constant):
            module.eval()
        self.step.objective.start_epoch(epoch)
        self.step.loss_sum.zero_()
        order = dealt(self.stage.sampler(self.stage.data, epoch, rng), self.stage.settings.batch_size)
        done = 0
        for batch in batches(self.stage, self.feed, order, self.curriculum, epoch, rng):
            if not done or self.stage.settings.schedule == "one-cycle":
                middle = (done + len(batch.labels) / 2) / len(order)
                self.step.optimiser.set_rate(learning_rate(self.stage.settings, epoch, middle))
            done += len(batch.labels)
            self._take_step(batch)
            advance(len(batch.labels) / len(order))
        self.stage.after_epoch(order)
        self.step.agree()
        return float(self.step.loss_sum) / len(order)
