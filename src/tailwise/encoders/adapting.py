"""Training adapters, which are a fixed part of the encoder from then on."""

from dataclasses import replace
from functools import partial

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor

from tailwise.catalogue.originals import Originals
from tailwise.catalogue.samples import Samples
from tailwise.common.chance import own_draws
from tailwise.common.progress import log
from tailwise.data.examples import Examples
from tailwise.data.tags import NO, YES
from tailwise.encoders.fixed import Fixed
from tailwise.engine import samplers
from tailwise.engine.checkpoint import on_host
from tailwise.engine.feed import Feed
from tailwise.engine.hardware import Hardware
from tailwise.engine.inference import in_batches
from tailwise.engine.stage import Batch, Objective, Stage, Stages
from tailwise.methods.base import Phase
from tailwise.methods.learner import Learner, Watch
from tailwise.networks.adapters import Centred
from tailwise.networks.classifier import Classifier
from tailwise.settings import Architecture, Settings

LEAST_EPOCH = 1000  # images, however small the `epoch_share`
ON_CURVE = 500  # held-out images that each epoch is scored on
_FOR_CENTRE = 64  # images
_MARGIN, _FOCUS = 0.05, 4


def epoch_size(settings: Settings, images: int) -> int:
    return min(images, max(LEAST_EPOCH, round(settings.epoch_share * images)))


def passes_per_epoch(settings: Settings, taught: int, held_out: int) -> float:
    """In forward passes of an image. A step takes little more than two, since the backbone needs no gradients."""
    return 2.2 * epoch_size(settings, taught) + _FOR_CENTRE + min(held_out, ON_CURVE)


def train(
    learner: Learner,
    encoder: Fixed,
    taught: Samples,
    embeddings: Examples,
    watch: Watch,
    states: np.ndarray | None = None,
) -> tuple[bytes, np.ndarray]:
    """The adapters' weights, and the curriculum's levels. `taught` has pixels, whose frozen `embeddings` are given.

    Where an image may have several labels, it has a row of `states`.
    """
    settings, data = learner.settings, taught.examples()
    size = epoch_size(settings, len(data))
    if states is None:
        how = f"{learner.method.name} on {len(data):,} images of {len(data.classes):,} classes"
        stages = _stages(learner, _start(encoder, settings, embeddings), data, size)
    else:
        how = f"the asymmetric loss on {len(data):,} images with {states.shape[1]:,} labels"
        stages = _of_tags(learner, encoder, data, embeddings, states, size)
    log.info(f"Training adapters with {how}, {size:,} an epoch ({learner.hardware}).")
    originals = Originals(taught, settings) if settings.crop == "original" else None
    network, levels = learner.run(stages, data.classes, watch, originals=originals)
    return safetensors.torch.save(on_host(network.encoder.body.adapters.state_dict())), levels


def _start(encoder: Fixed, settings: Settings, embeddings: Examples) -> Classifier:
    """Adapters that change nothing yet, under a head that chooses the nearest class mean."""
    sums = torch.zeros(len(embeddings.classes), *embeddings.shape)
    sums.index_add_(0, torch.from_numpy(embeddings.labels), torch.from_numpy(embeddings.values()))
    means = sums / torch.from_numpy(embeddings.counts)[:, None]
    with own_draws(settings.seed):
        body = Centred(encoder.to_adapt(), means.mean(0))
        network = Classifier(settings.part(Architecture), len(means), body)
    rows = network.head.weight.data
    rows.copy_(F.normalize(means - body.centre).view(len(rows), *[1] * (rows.ndim - 2), -1))
    if hasattr(network.head, "bias"):
        network.head.bias.data.zero_()
    return network


def _stages(learner: Learner, network: Classifier, data: Examples, size: int) -> Stages:
    """The method's own stages. It sees the class sizes of one epoch, so that it corrects for the right prior."""
    turns = samplers.InTurns(data, size, np.random.default_rng(learner.settings.seed))
    stages = learner.method.stages(Phase.first(learner.settings, data.select(turns.at(0)), lambda *_: network))
    while True:
        try:
            stage = next(stages)
        except StopIteration as end:
            return end.value
        body = stage.network.encoder
        yield replace(
            stage,
            data=data,
            sampler=turns.then(stage.sampler),
            constant=(body.body.backbone,),
            after_epoch=partial(_recentre, body, data, learner.hardware),
        )


class _Asymmetric(Objective):
    """Ridnik et al., 2021: easy negatives cost nothing. A batch's labels are rows of `states`."""

    states: Tensor

    def __init__(self, states: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("states", torch.from_numpy(states), persistent=False)

    def forward(self, network: Classifier, batch: Batch, teacher: Classifier | None) -> Tensor:
        logits, states = network(batch.images).logits, self.states[batch.labels]
        wrong = (logits.sigmoid() - _MARGIN).clamp(min=0)
        against = wrong.detach() ** _FOCUS * torch.log1p(-wrong)
        return -((states == YES) * F.logsigmoid(logits) + (states == NO) * against).sum(1).mean()


def _of_tags(
    learner: Learner, encoder: Fixed, data: Examples, embeddings: Examples, states: np.ndarray, size: int
) -> Stages:
    """Each label starts from the line between its images' mean and the others'. Rare ones come more often."""
    vectors, settings = torch.from_numpy(embeddings.values()), learner.settings
    having, lacking = (F.normalize(torch.from_numpy(kind == states.T).float(), 1) @ vectors for kind in (YES, NO))
    with own_draws(settings.seed):
        body = Centred(encoder.to_adapt(), vectors.mean(0))
        network = Classifier(settings.part(Architecture), states.shape[1], body)
    network.head.load_state_dict({"weight": F.normalize(having - lacking) / 4, "bias": torch.zeros(states.shape[1])})
    turns = samplers.InTurns(data, size, np.random.default_rng(settings.seed))
    distinct, labels = np.unique(states, axis=0, return_inverse=True)
    yield Stage(
        network,
        replace(data, classes=tuple(map(str, range(len(distinct)))), labels=labels),
        _Asymmetric(distinct),
        settings,
        sampler=turns.then(samplers.shuffled),
        constant=(network.encoder.body.backbone,),
        after_epoch=partial(_recentre, body, data, learner.hardware),
    )
    return network


def _recentre(centred: Centred, data: Examples, hardware: Hardware, order: np.ndarray) -> None:
    """The running centre can lag by more than the features spread, which would ruin the scores and the probe.

    It moves to the mean of a few images, as far as their distance from it exceeds their own noise (James and Stein).
    """
    if centred.training:
        last = Feed(data.select(order[-_FOR_CENTRE:]), hardware.device)
        features = torch.cat(list(in_batches(centred.body, last, hardware))).float()
        variances, mean = torch.var_mean(features, 0, correction=0)
        lag = (mean - centred.centre).square().sum().clamp(min=1e-30)
        centred.centre.lerp_(mean, (1 - variances.sum() / len(features) / lag).clamp(min=0))
