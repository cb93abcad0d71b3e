"""Major-to-minor translation (Kim et al.; alinlab/M2m), with the values of its published CIFAR-10 command.

Every slot of a batch is translated and the unwanted results are dropped, so that a step never waits for the
device. The translated images come from the stage's own pipeline and normalisation.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tailwise.data.listing import Labelled
from tailwise.engine.samplers import balanced, shuffled
from tailwise.engine.schedule import epoch_at
from tailwise.engine.stage import Batch, Stage, Stages
from tailwise.losses import LDAMLoss
from tailwise.methods.base import Method, Phase
from tailwise.methods.objectives import Loss, Supervised
from tailwise.networks.classifier import Classifier
from tailwise.settings import Fraction


def translate(pixels: Tensor, sources: Tensor, targets: Tensor, network: Classifier, judge: Classifier) -> Tensor:
    """Move [0, 1] pixels towards the class `targets` in the judge's eyes, and from `sources` in the network's."""
    for _ in range(10):
        pixels = pixels.detach().requires_grad_()
        loss = F.cross_entropy(judge(255 * pixels).logits, targets, reduction="sum")
        loss = loss + 0.5 * network(255 * pixels).logits.gather(1, sources[:, None]).sum()
        (gradient,) = torch.autograd.grad(loss, pixels)
        pixels = (pixels.detach() - 0.1 * F.normalize(gradient.flatten(1)).view(pixels.shape)).clamp(0, 1)
    return pixels


class Translating(Supervised):
    counts: Tensor

    def __init__(self, loss: Loss | None, counts: np.ndarray, start: int, confidence: float) -> None:
        super().__init__(loss)
        self.register_buffer("counts", torch.from_numpy(counts).float(), persistent=False)
        self.start, self.confidence = start, confidence

    def start_epoch(self, epoch: int) -> None:
        self.mode = epoch >= self.start

    def draw(self, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each slot: its source in the batch, whether it is to be translated, and the chance of acceptance."""
        sizes = self.counts[labels]
        chances = 1 - 0.999 ** (sizes - sizes[:, None]).clamp(min=0)
        sources = (chances / torch.empty_like(chances).exponential_()).argmax(1)  # a draw in proportion to them
        chance = chances.gather(1, sources[:, None])[:, 0]
        return sources, (torch.rand_like(sizes) >= sizes / self.counts.max()) & (chance > 0), chance

    def edited(self, network: Classifier, batch: Batch, judge: Classifier) -> Tensor:
        sources, wanted, chance = self.draw(batch.labels)
        pixels = batch.images[sources] / 255
        noise = (torch.rand_like(pixels) - 0.5) * wanted[:, None, None, None]
        pixels = (pixels + noise.renorm(2, 1, 0.5)).clamp(0, 1)
        pixels = 255 * translate(pixels, batch.labels[sources], batch.labels, network.eval(), judge)
        network.train()
        sure = judge(pixels).logits.softmax(1).gather(1, batch.labels[:, None])[:, 0] >= self.confidence
        accepted = wanted & sure & (torch.rand_like(chance) < chance)
        return torch.where(accepted[:, None, None, None], pixels, batch.images)

    def forward(self, network: Classifier, batch: Batch, teacher: Classifier | None) -> Tensor:
        assert teacher is not None
        if self.mode:
            batch = batch._replace(images=self.edited(network, batch, teacher))
        return super().forward(network, batch, None)


class M2m(Method):
    """Late in the run, turns images of large classes into images of rare ones. With a cosine head it uses LDAM."""

    name = "m2m"
    needs = "pixels"
    mixes = False

    m2m_start: Fraction = 0.8
    m2m_confidence: Fraction = 0.9

    def stages(self, phase: Phase) -> Stages:
        data, start = phase.data, epoch_at(self.m2m_start, phase.settings.epochs)
        judge = phase.network()
        yield Stage(judge, data, Supervised(), phase.lasting(1, curriculum="fixed"))

        def sampler(data: Labelled, epoch: int, rng: np.random.Generator) -> np.ndarray:
            return (balanced if epoch >= start else shuffled)(data, epoch, rng)

        loss = LDAMLoss(data.counts, reduction="none") if phase.settings.head == "cosine" else None
        network, objective = phase.network(), Translating(loss, data.counts, start, self.m2m_confidence)
        yield Stage(network, data, objective, phase.settings, judge, sampler)
        return network
