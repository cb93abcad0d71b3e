"""The road of a head whose encoder knows words: refit it to the classes that have images, and add all the names."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from tailwise.catalogue.answers import Answers
from tailwise.catalogue.catalogue import FOLDS, PARTED, TRIAL
from tailwise.common import ranks
from tailwise.common.errors import some
from tailwise.common.progress import hushed, log
from tailwise.heads import names
from tailwise.heads.names import Words
from tailwise.methods.learner import Fit, Watch
from tailwise.networks.head import Head
from tailwise.networks.predictor import Predictor
from tailwise.research.road import Assessment
from tailwise.trust import answering
from tailwise.trust.blending import Blend
from tailwise.workflows.steps.refit import Refit

_ENOUGH = 512  # images, to measure the scale of a head's logits


@dataclass(frozen=True, eq=False, kw_only=True)
class Named(Refit):
    """Its lesson has the classes with images. The other `classes` come after those, so the labels are the same."""

    classes: tuple[str, ...]
    words: Words
    _fits: list[Fit] = field(default_factory=list, init=False)

    def digest(self) -> str | None:
        texts = [[self.classes[label], text] for text, label in zip(self.words.texts, self.words.labels, strict=True)]
        digest = super().digest()
        return digest and hashlib.sha256(json.dumps([digest, sorted(texts)]).encode()).hexdigest()

    @cached_property
    def _plain(self) -> dict[str, Answers]:
        return super().cross_validated(twice=False)

    @cached_property
    def blend(self) -> Blend:
        with hushed():
            fit = self._fits[0] if self._fits else super().fit(Watch())
        sample = self.folds.data.select(np.arange(0, len(self.folds.data), 1 + len(self.folds.data) // _ENOUGH))
        logits = answering.heard(Predictor(None, fit.network, None), sample, self.learner.hardware)[0]
        units, plain = ranks.gathered(names.units(logits))[0], self._plain.get(FOLDS) or self._plain.get(TRIAL)
        return Blend(self.learner, self.folds, self.words, self.classes, units, not fit.learnt_counts, plain)

    def fit(self, watch: Watch) -> Fit:
        self._fits.append(fit := super().fit(watch))
        assert isinstance(fit.network, Head)
        fit.network.names = None  # those of the phase before
        if not self.blend.prior.trust.any():
            log.info("The classes' names say nothing of their images, and are not used.")
            return fit
        known, more = len(fit.levels), len(self.classes) - len(fit.levels)
        shares = torch.sparse_coo_tensor(
            torch.arange(known).expand(2, -1), torch.ones(known), (known + more, known), check_invariants=True
        )
        network = fit.network.regrouped(shares)
        network.names = ranks.gathered(self.blend.layer())[0]
        log.info(
            f"The names of {np.sum(self.blend.prior.trust[:known] > 0.5):,} of {known:,} classes fit their images."
        )
        if more:
            log.warning(f"Learnt from words alone, which no cross-validation can check: {some(self.classes[known:])}.")
        counts = fit.learnt_counts and (*fit.learnt_counts, *[0] * more)
        return Fit(network, fit.remembered, np.pad(fit.levels, (0, more)), counts)

    def cross_validated(self, *, twice: bool) -> dict[str, Answers]:
        plain = self._plain
        if twice and FOLDS in plain:
            plain = Refit.cross_validated(replace(self, dealt=self.folds, answers=plain), twice=True)
        if not self.blend.prior.trust.any():
            return plain
        deals = {name: (name == PARTED and self.folds.parted()) or self.folds for name in plain}
        return {name: self.blend.answers(answers, deals[name].numbers) for name, answers in plain.items()}

    def assess(self, *, has_validation: bool) -> Assessment:
        assessment = super().assess(has_validation=has_validation)
        return replace(assessment, notes={"names": self._notes(assessment.answers)})

    def _notes(self, answers: Mapping[str, Answers]) -> dict[str, Any]:
        """Each class's text and the trust in it, and its held-out recall with and without the names."""
        prior, both = self.blend.prior, {"without": self.blend.plain, "with": answers.get(FOLDS) or answers.get(TRIAL)}
        recalls = {key: _recalls(part, len(self.classes)) for key, part in both.items()}
        return {
            name: {
                "text": self.words.texts[prior.chosen[label]] if prior.chosen[label] >= 0 else None,
                "trust": round(float(prior.trust[label]), 3),
                **{f"recall_{key}": values[label] for key, values in recalls.items()},
            }
            for label, name in enumerate(self.classes)
        }


def _recalls(answers: Answers | None, classes: int) -> list[float | None]:
    """Of the best guess."""
    if answers is None:
        return [None] * classes
    is_fair = ~answers.of.is_known_to_adapters[answers.rows]
    labels, are_right = answers.labels[is_fair], (answers.logits.argmax(1) == answers.labels)[is_fair]
    hits, sizes = np.bincount(labels, are_right, classes), np.bincount(labels, minlength=classes)
    return [float(hit / size) if size else None for hit, size in zip(hits, sizes, strict=True)]
