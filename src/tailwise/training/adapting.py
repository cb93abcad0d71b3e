"""Before step 3, for the recipe `adapt`: training the adapters, which are a fixed part of the encoder from then on."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F

from tailwise.common import progress, ranks
from tailwise.common.chance import own_draws
from tailwise.common.progress import log
from tailwise.data.catalogue import Catalogue
from tailwise.data.decode import Loaded
from tailwise.data.examples import Examples
from tailwise.data.listing import Listing
from tailwise.engine import samplers
from tailwise.engine.checkpoint import Checkpoint, on_host
from tailwise.engine.feed import Feed
from tailwise.engine.hardware import Hardware
from tailwise.engine.inference import in_batches
from tailwise.engine.stage import Stages
from tailwise.evaluation.answers import Scored
from tailwise.methods.base import Phase
from tailwise.networks.adapters import Centred
from tailwise.networks.classifier import Classifier
from tailwise.settings import Architecture, Settings
from tailwise.store.destination import Destination
from tailwise.training import cataloguing, encoding, fitting, lesson, speeding
from tailwise.training.encoding import Arrival
from tailwise.training.plan import Plan

LEAST_EPOCH = 1000  # images, however small the `epoch_share`
_ON_CURVE = 500  # held-out images that each epoch is scored on
_FOR_CENTRE = 64  # images
_FEWEST_OF_EACH_KIND = 30  # held-out images


@dataclass(frozen=True)
class Adapted:
    plan: Plan  # whose encoder has the adapters
    checkpoint: Checkpoint
    learnt: np.ndarray  # the hashes of the pixels that they learnt from
    sampled: np.ndarray  # and of those that were kept from them by chance alone
    levels: Mapping[str, int]

    def encode(self, listings: Mapping[str, Listing]) -> Arrival:
        arrival = encoding.encode(listings, self.plan)
        marks = {"adapted": self.learnt, "sampled": self.sampled}
        masks = {mark: np.isin(arrival.training.entries["pixels"], hashes) for mark, hashes in marks.items()}
        return replace(arrival, training=arrival.training.marked(slice(None), **masks))


def adapt(plan: Plan, frozen: Arrival, destination: Destination) -> Adapted:
    """`frozen` has the backbone's own embeddings, which show the look-alikes and give the head its start."""
    assert plan.encoder is not None
    with progress.hushed():  # the phase itself will tell of copies and conflicts
        catalogue, is_new = cataloguing.enter(frozen.training, None, 1, keep_copies=plan.settings.keep_copies)
    run, hashes = plan.as_run(digest(catalogue.select(is_new)), None), catalogue.entries["pixels"].astype(str)
    if finished := destination.finished(run):
        entries = finished.catalogue.entries
        learnt, sampled = (entries["pixels"][entries[mark]] for mark in ("adapted", "sampled"))
        return Adapted(replace(plan, encoder=finished.encoder), Checkpoint(None, run), learnt, sampled, {})
    checkpoint = destination.checkpoint(run)
    if "held_out" not in checkpoint.run:  # it is kept, since another machine's embeddings might split otherwise
        masks = zip(("held_out", "sampled"), _held_out(catalogue, is_new, plan), strict=True)
        checkpoint.run = run | {name: ranks.gathered(hashes[mask].tolist())[0] for name, mask in masks}
    held = is_new & np.isin(hashes, checkpoint.run["held_out"])
    held &= np.isin(catalogue.labels, catalogue.labels[is_new & ~held])  # copies may have taken a whole class along
    taught = fitting.in_own_order(catalogue.select(is_new & ~held))
    rows, rng = np.flatnonzero(held), np.random.default_rng(plan.settings.seed)
    shown = catalogue.select(rows[samplers.by_roots(catalogue.examples(held), _ON_CURVE, rng)])
    adapters, levels = train(plan, taught, shown, frozen.originals[0], checkpoint)
    log.info("The adapters are fixed now, and become part of the encoder.")
    encoder = replace(plan.encoder, adapters=adapters).in_float(plan.hardware.precision)
    plan = speeding.chosen(replace(plan, encoder=encoder), frozen.originals[0].listing)
    sampled = np.array(checkpoint.run.get("sampled", ()), dtype=bytes)
    by_class = dict(zip(taught.classes, levels.tolist(), strict=True))
    return Adapted(plan, checkpoint, taught.entries["pixels"], sampled, by_class)


def _held_out(catalogue: Catalogue, among: np.ndarray, plan: Plan) -> tuple[np.ndarray, np.ndarray]:
    """The rows that the adapters must not learn, and the half of those that is drawn without regard to look-alikes.

    Whole sets of look-alikes are mostly small ones, and so unusual images. Alone, they would give a gloomy forecast.
    """
    settings, none = plan.settings, np.zeros_like(among)
    if not settings.validation:
        return none, none
    is_few = among.sum() * settings.validation < 2 * _FEWEST_OF_EACH_KIND
    if is_few or settings.keep_copies or not settings.refit or any(catalogue.entries["group"]):
        return lesson.held_out(catalogue, among, plan), none
    half = replace(plan, settings=settings.model_copy(update={"validation": settings.validation / 2}))
    sampled = lesson.held_out(catalogue, among, half, by_look=False)
    return sampled | lesson.held_out(catalogue, among & ~sampled, half), sampled


def digest(catalogue: Catalogue) -> str:
    """Of the images and their labels. Embeddings would differ in their last bits on another machine."""
    pairs = sorted(zip(catalogue.entries["pixels"].astype(str), catalogue.entries["label"], strict=True))
    return hashlib.sha256(json.dumps(pairs).encode()).hexdigest()


def epoch_size(settings: Settings, images: int) -> int:
    return min(images, max(LEAST_EPOCH, round(settings.epoch_share * images)))


def passes_per_epoch(settings: Settings, taught: int, held_out: int) -> float:
    """In forward passes of an image. A step takes little more than two, since the backbone needs no gradients."""
    return 2.2 * epoch_size(settings, taught) + _FOR_CENTRE + min(held_out, _ON_CURVE)


def train(
    plan: Plan, taught: Catalogue, shown: Catalogue, original: Loaded, checkpoint: Checkpoint
) -> tuple[bytes, np.ndarray]:
    """The adapters' weights, and the curriculum's levels. Both catalogues hold frozen embeddings of `original`."""
    own = plan.main
    pixels = encoding.load(original.listing, own.settings, None, own.hardware, strict=False).catalogue.store
    data = replace(taught, store=pixels).examples()
    scored = {"validation": Scored(replace(shown, store=pixels))} if len(shown) else {}
    size = epoch_size(own.settings, len(data))
    log.info(
        f"Training adapters with {own.method.name} on {len(data):,} images of {len(data.classes):,} classes, "
        f"{size:,} an epoch ({own.hardware})."
    )
    stages = _stages(own, _start(plan, taught.examples()), data, size)
    task = lesson.Lesson(taught, taught.is_learnt, scored=scored, originals=[original])
    network, levels = fitting.run(own, stages, task, checkpoint)
    return safetensors.torch.save(on_host(network.encoder.body.adapters.state_dict())), levels


def _start(plan: Plan, embeddings: Examples) -> Classifier:
    """Adapters that change nothing yet, under a head that chooses the nearest class mean."""
    assert plan.encoder is not None
    sums = torch.zeros(len(embeddings.classes), *embeddings.shape)
    sums.index_add_(0, torch.from_numpy(embeddings.labels), torch.from_numpy(embeddings.values()))
    means, settings = sums / torch.from_numpy(embeddings.counts)[:, None], plan.main.settings
    with own_draws(settings.seed):
        body = Centred(plan.encoder.to_adapt(), means.mean(0))
        network = Classifier(settings.part(Architecture), len(means), body)
    rows = network.head.weight.data
    rows.copy_(F.normalize(means - body.centre).view(len(rows), *[1] * (rows.ndim - 2), -1))
    if hasattr(network.head, "bias"):
        network.head.bias.data.zero_()
    return network


def _stages(plan: Plan, network: Classifier, data: Examples, size: int) -> Stages:
    """The method's own stages. It sees the class sizes of one epoch, so that it corrects for the right prior."""
    turns = samplers.InTurns(data, size, np.random.default_rng(plan.settings.seed))
    stages = plan.method.stages(replace(Phase.first(plan.settings, data.select(turns.at(0))), ready=network))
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
            after_epoch=partial(_recentre, body, data, plan.hardware),
        )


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
