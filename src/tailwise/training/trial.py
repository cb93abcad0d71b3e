"""A short trial of several encoders, on one sample of the training images and one part of it that is held out."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from tailwise._version import __version__
from tailwise.common import files, progress, ranks
from tailwise.common.errors import TailwiseError
from tailwise.data.catalogue import Catalogue
from tailwise.data.decode import Loaded
from tailwise.data.depth import Unreadable
from tailwise.data.listing import Listing
from tailwise.data.pictures import to_picture
from tailwise.engine import samplers
from tailwise.engine.checkpoint import Checkpoint
from tailwise.evaluation.answers import Scored, answer
from tailwise.networks.predictor import Predictor
from tailwise.settings import Framing
from tailwise.training import adapting, cataloguing, encoding, fitting, lesson
from tailwise.training.plan import Plan

FEWEST = 150
_IMAGES, _CLASSES, _HELD_OUT, _FEWEST_HELD_OUT = 1500, 40, 1 / 3, 30
_STEPPED, _MOST_EPOCHS = 4000, 12  # images through the adapters' steps
_LEAST_PATCHES, _MOST_PATCHES = 6, 10  # along a side: for any run, and for a trial of adapting


def sample(training: Listing, seed: int) -> Listing:
    """Of many classes it has only some, from all over the tail, so that each has images enough."""
    by_size = np.argsort(-training.counts, kind="stable")
    taken = np.unique(by_size[np.linspace(0, len(by_size) - 1, _CLASSES).round().astype(int)])
    part = training.with_classes([training.classes[label] for label in taken])
    return part.select(samplers.by_roots(part, _IMAGES, np.random.default_rng(seed)))


def longest_side(images: Listing, framing: Framing) -> int | None:
    """In pixels, of all but the largest twentieth of the images."""
    sides = []
    for item in images.source.fetch(images.rows[:: 1 + len(images) // 200]):
        with suppress(Unreadable):
            sides.append(max(to_picture(item.content, framing).size))
    return round(np.quantile(sides, 0.95)) if sides else None


def snug_size(plan: Plan, side: int) -> int | None:
    """The least whole number of patches that holds `side` pixels, if that saves much on the backbone's own size."""
    assert plan.encoder is not None
    patch = plan.encoder.body.backbone.patch_size
    size = patch * max(_LEAST_PATCHES, -(-side // patch), plan.settings.image_size // 3 // patch)
    return size if size <= 0.75 * plan.settings.image_size else None


def brief_size(plan: Plan) -> int | None:
    """A smaller size for a trial of adapting, which at full size would take as long as all of `frozen`."""
    assert plan.encoder is not None
    patch = plan.encoder.body.backbone.patch_size
    size = patch * max(_MOST_PATCHES, plan.settings.image_size // 2 // patch)  # Swin's patches are tiny
    return size if size < plan.settings.image_size else None


class Outcome(NamedTuple):
    score: float  # balanced accuracy
    images: int
    worth: float  # as many images of equally large classes would be as telling

    def beats(self, other: "Outcome") -> bool:
        """By more than a standard error."""
        return self.score - other.score > np.sqrt(other.score * (1 - other.score) / other.worth)


@dataclass(frozen=True)
class Trial:
    images: Listing  # all readable, so that each has one slot with any encoder
    taught: Catalogue
    held: Catalogue

    @classmethod
    def of(cls, plan: Plan, images: Listing) -> Self | None:
        """`plan`'s embeddings say which images look alike. None if too few can be held out."""
        loaded = _load(plan, images)
        third = replace(plan, settings=plan.settings.model_copy(update={"validation": _HELD_OUT}))
        with progress.hushed():
            catalogue, is_new = cataloguing.enter(loaded.catalogue, None, 1, keep_copies=plan.settings.keep_copies)
            held = lesson.held_out(catalogue, is_new, third)
        taught = fitting.in_own_order(catalogue.select(is_new & ~held))
        if held.sum() < _FEWEST_HELD_OUT or len(taught.classes) < 2:
            return None
        return cls(loaded.listing, taught, catalogue.select(held).with_classes(taught.classes))

    def frozen(self, plan: Plan) -> Outcome:
        taught, held, _ = self._under(plan)
        with progress.hushed(), ranks.apart():
            predictor = Predictor(None, fitting.fit_head(plan, taught).network, None)
        return self._outcome(answer(predictor, Scored(held), plan.exact).balanced_accuracy)

    def adapted(self, plan: Plan) -> Outcome:
        """Its checkpoint is in the cache, so that a trial is neither lost to an interruption nor ever repeated."""
        assert plan.adapters is not None and plan.encoder is not None
        epochs = min(_MOST_EPOCHS, round(_STEPPED / len(self.taught)))
        brief = {"epochs": epochs, "evaluate_every": epochs, "epoch_share": 1, "tensorboard": False}
        plan = replace(plan, adapters=replace(plan.adapters, settings=plan.adapters.settings.model_copy(update=brief)))
        taught, held, loaded = self._under(plan)
        about = [plan.main.as_dict(), plan.encoder.identity, *map(adapting.digest, (taught, held))]  # type: ignore[union-attr]
        key = hashlib.sha256(json.dumps([__version__, str(plan.main.hardware), about]).encode()).hexdigest()[:32]
        checkpoint = Checkpoint(path := files.cache_folder() / "trials" / f"{key}.safetensors", {})
        with suppress(TailwiseError):  # a damaged one is made anew
            checkpoint = Checkpoint.read(path) if path.exists() else checkpoint
        checkpoint = ranks.gathered(checkpoint)[0]
        if len(checkpoint.history) < epochs:
            adapting.train(plan, taught, held, loaded, checkpoint)
        return self._outcome(checkpoint.history[-1]["validation"]["balanced_accuracy"])

    def _under(self, plan: Plan) -> tuple[Catalogue, Catalogue, Loaded]:
        loaded = _load(plan, self.images)
        store = loaded.catalogue.store
        return replace(self.taught, store=store), replace(self.held, store=store), loaded

    def _outcome(self, score: float) -> Outcome:
        sizes = np.unique(self.held.labels, return_counts=True)[1]
        return Outcome(ranks.gathered(float(score))[0], len(self.held), len(sizes) ** 2 / (1 / sizes).sum())


def _load(plan: Plan, images: Listing) -> Loaded:
    return encoding.load(images, plan.settings, plan.encoder, plan.hardware, strict=False)
