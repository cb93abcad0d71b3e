"""A short trial of several encoders, on one sample of the training images and one part of it that is held out."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from tailwise._version import __version__
from tailwise.catalogue import entering
from tailwise.catalogue.catalogue import Catalogue
from tailwise.catalogue.samples import Samples
from tailwise.common import files, progress, ranks
from tailwise.common.errors import TailwiseError
from tailwise.data.images.depth import Unreadable
from tailwise.data.images.pictures import to_picture
from tailwise.data.listing import Listing
from tailwise.data.tags import YES, Tags
from tailwise.engine import samplers
from tailwise.engine.checkpoint import Checkpoint
from tailwise.methods.learner import Watch
from tailwise.metrics import tags
from tailwise.metrics.scores import score
from tailwise.networks.predictor import Predictor
from tailwise.research.lesson import Lesson
from tailwise.settings import Framing
from tailwise.trust import answering, holdout
from tailwise.workflows.steps import adapting, describing, encoding
from tailwise.workflows.steps.naming import Named
from tailwise.workflows.steps.plan import Plan
from tailwise.workflows.tagging import fitting

FEWEST = 150
_ITERATIONS = 100  # of L-BFGS, for several labels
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
            sides.append(max(to_picture(item.read(), framing).size))
    return round(np.quantile(sides, 0.95)) if sides else None


def snug_size(plan: Plan, side: int) -> int | None:
    """The least whole number of patches that holds `side` pixels, if that saves much on the backbone's own size."""
    assert plan.fixed is not None
    patch = plan.fixed.body.backbone.patch_size
    size = patch * max(_LEAST_PATCHES, -(-side // patch), plan.settings.image_size // 3 // patch)
    return size if size <= 0.75 * plan.settings.image_size else None


def brief_size(plan: Plan) -> int | None:
    """A smaller size for a trial of adapting, which at full size would take as long as all of `frozen`."""
    assert plan.fixed is not None
    patch = plan.fixed.body.backbone.patch_size
    size = patch * max(_MOST_PATCHES, plan.settings.image_size // 2 // patch)  # Swin's patches are tiny
    return size if size < plan.settings.image_size else None


class Outcome(NamedTuple):
    score: float  # balanced accuracy
    images: int
    worth: float  # as many images of equally large classes would be as telling
    by_names: float = 0  # the score of the classes' names alone

    def beats(self, other: "Outcome") -> bool:
        """By more than a standard error."""
        return self.score - other.score > np.sqrt(other.score * (1 - other.score) / other.worth)


@dataclass(frozen=True)
class Trial:
    taught: Samples
    held: Samples
    tags: Tags | None = None  # where an image may have several labels; the score is then mean average precision

    @classmethod
    def of(cls, plan: Plan, images: Listing) -> Self | None:
        """`plan`'s embeddings say which images look alike. None if too few can be held out."""
        loaded, third = (
            plan.encoder.load(replace(images, tags=None), plan.exact, strict=False),
            plan.with_(validation=_HELD_OUT),
        )
        with progress.hushed():
            samples, is_new, *_ = entering.enter(loaded, None, 1, keep_copies=plan.settings.keep_copies)
            held = holdout.held_out(samples, is_new, third.settings, by_look=True)
        taught = samples.select(is_new & ~held).taught()
        if held.sum() < _FEWEST_HELD_OUT or len(taught.classes) < 2:
            return None
        return cls(taught, samples.select(held).with_classes(taught.classes), images.tags)

    def frozen(self, plan: Plan) -> Outcome:
        taught, held = self._under(plan)
        if self.tags:
            both = taught.joined(held)
            return self._of_tags(plan, both.with_states(self.tags.names, self.tags.states[both["position"]]))
        with progress.hushed(), ranks.apart():
            road = describing.with_words(plan, Catalogue(taught))[0].road(Lesson(taught, taught.is_learnt))
            predictor = Predictor(None, road.fit(Watch()).network, None)

        def balanced(logits: np.ndarray) -> float:
            return score(held.labels, logits.argmax(1), held.classes, held.counts.tolist())["balanced_accuracy"] or 0

        by_names = balanced(road.blend.prior.scores(held.examples().values())) if isinstance(road, Named) else 0
        outcome = self._outcome(balanced(answering.heard(predictor, held.examples(), plan.exact)[0]))
        return outcome._replace(by_names=ranks.gathered(by_names)[0])

    def adapted(self, plan: Plan) -> Outcome:
        """Its checkpoint is in the cache, so that a trial is neither lost to an interruption nor ever repeated."""
        assert plan.fixed is not None
        epochs, identity = min(_MOST_EPOCHS, round(_STEPPED / len(self.taught))), plan.fixed.identity
        plan = plan.with_adapters(epochs=epochs, evaluate_every=epochs, epoch_share=1).with_(tensorboard=False)
        taught, held = self._under(plan)
        about: list[object] = [plan.as_dict() | {"head_settings": {}}, identity, taught.digest(), held.digest()]
        about += [self.tags.states[taught["position"]].tolist()] if self.tags else []
        key = hashlib.sha256(json.dumps([__version__, str(plan.machine), about]).encode()).hexdigest()[:32]
        checkpoint = Checkpoint(path := files.cache_folder() / "trials" / f"{key}.safetensors", {})
        with suppress(TailwiseError):  # a damaged one is made anew
            checkpoint = Checkpoint.read(path) if path.exists() else checkpoint
        checkpoint = ranks.gathered(checkpoint)[0]
        if self.tags:
            adapters = adapting.train(plan, taught, held, checkpoint, self.tags)[0]
            return self.frozen(replace(plan, encoder=replace(plan.encoder, adapters=adapters)))
        if len(checkpoint.history) < epochs:
            adapting.train(plan, taught, held, checkpoint, None)
        return self._outcome(checkpoint.history[-1]["validation"]["balanced_accuracy"])

    def _of_tags(self, plan: Plan, both: Samples) -> Outcome:
        is_held = np.arange(len(both)) >= len(self.taught)
        problem = fitting.problem_of(fitting.with_texts(plan, Catalogue(both)), np.arange(len(both)))
        logits = problem.logits(problem.solved([is_held], fitting.USUAL_DECAY, _ITERATIONS)[0])[is_held]
        states = problem.states[is_held]
        found = tags.measures(states, tags.Given(logits, logits > 0, is_held), np.ones((1, len(states))))
        sizes = (states == YES).sum(0)[~np.isnan(found["average_precision"][0])]
        value = float(np.nan_to_num(tags.means(found["average_precision"])[0]))
        return Outcome(ranks.gathered(value)[0], len(states), len(sizes) ** 2 / (1 / sizes).sum() if len(sizes) else 1)

    def _under(self, plan: Plan) -> tuple[Samples, Samples]:
        both = encoding.again(self.taught.joined(self.held), plan.encoder, plan.exact)
        return both.select(slice(len(self.taught))), both.select(slice(len(self.taught), None))

    def _outcome(self, score: float) -> Outcome:
        sizes = np.unique(self.held.labels, return_counts=True)[1]
        return Outcome(ranks.gathered(float(score))[0], len(self.held), len(sizes) ** 2 / (1 / sizes).sum())
