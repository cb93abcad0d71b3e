"""For the recipe `adapt`: choosing what the adapters learn from, training them, and encoding with them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tailwise.catalogue import entering
from tailwise.catalogue.samples import Samples
from tailwise.common import progress, ranks
from tailwise.common.progress import log
from tailwise.data.listing import Listing
from tailwise.data.tags import Tags
from tailwise.encoders import adapting
from tailwise.encoders.encoder import Encoder
from tailwise.engine import samplers
from tailwise.engine.checkpoint import Checkpoint
from tailwise.methods.learner import Watch
from tailwise.settings import Settings
from tailwise.store.destination import Destination
from tailwise.trust import holdout
from tailwise.workflows.steps import encoding
from tailwise.workflows.steps.encoding import Arrival
from tailwise.workflows.steps.plan import Plan

_FEWEST_OF_EACH_KIND = 30  # held-out images


@dataclass(frozen=True)
class Adapted:
    plan: Plan  # whose encoder has the adapters
    checkpoint: Checkpoint
    learnt: np.ndarray  # the hashes of the pixels that they learnt from
    sampled: np.ndarray  # and of those that were kept from them by chance alone
    levels: Mapping[str, int]

    def encode(self, listings: Mapping[str, Listing], described: Sequence[str] = ()) -> Arrival:
        arrival = encoding.encode(listings, self.plan, described)[1]
        is_adapted, is_sampled = (np.isin(arrival["train"]["pixels"], hashes) for hashes in (self.learnt, self.sampled))
        return arrival | {"train": arrival["train"].marked(is_adapted=is_adapted, is_sampled=is_sampled)}


def adapt(plan: Plan, frozen: Samples, listing: Listing, destination: Destination) -> Adapted:
    """`frozen` has the backbone's own embeddings, which show the look-alikes and give the head its start."""
    with progress.hushed():  # the phase itself will tell of copies and conflicts
        samples, is_new, *_ = entering.enter(frozen, None, 1, keep_copies=plan.settings.keep_copies)
    run, hashes = plan.as_run(samples.select(is_new).digest(), None), samples["pixels"].astype(str)
    if finished := destination.finished(run):
        own = finished.catalogue.samples
        learnt, sampled = (own["pixels"][own[mark]] for mark in ("is_adapted", "is_sampled"))
        return Adapted(replace(plan, encoder=finished.encoder), Checkpoint(None, run), learnt, sampled, {})
    checkpoint = destination.checkpoint(run)
    if "held_out" not in checkpoint.run:  # it is kept, since another machine's embeddings might split otherwise
        masks = zip(("held_out", "sampled"), _held_out(samples, is_new, plan.settings), strict=True)
        checkpoint.run = run | {name: ranks.gathered(hashes[mask].tolist())[0] for name, mask in masks}
    held = is_new & np.isin(hashes, checkpoint.run["held_out"])
    held &= np.isin(samples.labels, samples.labels[is_new & ~held])  # copies may have taken a whole class along
    taught = samples.select(is_new & ~held).taught()
    rows, rng = np.flatnonzero(held), np.random.default_rng(plan.settings.seed)
    shown = samples.select(rows[samplers.by_roots(samples.examples(held), adapting.ON_CURVE, rng)])
    adapters, levels = train(plan, taught, shown, checkpoint, listing.tags)
    log.info("The adapters are fixed now, and become part of the encoder.")
    encoder = replace(plan.encoder, adapters=adapters).in_float(plan.exact.precision)
    plan = encoding.fastest(replace(plan, encoder=encoder), listing)
    sampled = np.array(checkpoint.run.get("sampled", ()), dtype=bytes)
    return Adapted(plan, checkpoint, taught["pixels"], sampled, dict(zip(taught.classes, levels.tolist(), strict=True)))


def _held_out(samples: Samples, among: np.ndarray, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    """The rows that the adapters must not learn, and the half of those that is drawn without regard to look-alikes.

    Whole sets of look-alikes are mostly small ones, and so unusual images. Alone, they would give a gloomy forecast.
    """
    none = np.zeros_like(among)
    if not settings.validation:
        return none, none
    is_few = among.sum() * settings.validation < 2 * _FEWEST_OF_EACH_KIND
    if is_few or settings.keep_copies or not settings.refit or samples.has_groups.any():
        return holdout.held_out(samples, among, settings, by_look=True), none
    half = settings.model_copy(update={"validation": settings.validation / 2})
    sampled = holdout.held_out(samples, among, half, by_look=False)
    return sampled | holdout.held_out(samples, among & ~sampled, half, by_look=True), sampled


def train(
    plan: Plan, taught: Samples, shown: Samples, checkpoint: Checkpoint, tags: Tags | None
) -> tuple[bytes, np.ndarray]:
    """The adapters' weights, and the curriculum's levels. Each epoch is scored on the images that are `shown`.

    With `tags`, which are those of the images' source, their classes are only strata, and nothing is scored.
    """
    assert plan.adapters is not None and plan.fixed is not None
    shown, states = (shown.select(slice(0)), tags.states[taught["position"]]) if tags else (shown, None)
    pixels = encoding.again(taught.joined(shown), Encoder(plan.encoder.architecture), plan.machine)
    is_shown = np.arange(len(pixels)) >= len(taught)
    scored = {"validation": pixels.examples(is_shown)} if len(shown) else {}
    watch = Watch(checkpoint, scored, taught.sizes)
    data = pixels.select(~is_shown).with_classes(taught.classes)
    return adapting.train(plan.adapters, plan.fixed, data, taught.examples(), watch, states)
