"""The road of a head on a fixed encoder: fit it anew to the samples, and cross-validate it once."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from tailwise.catalogue.answers import Answers
from tailwise.catalogue.catalogue import FOLDS, PARTED, TRIAL
from tailwise.common.progress import log
from tailwise.heads import fitting
from tailwise.heads.fitting import Trial
from tailwise.methods.learner import Fit, Learner, Watch
from tailwise.research import trials
from tailwise.research.road import Assessment, Road
from tailwise.trust.validation import Folds


@dataclass(frozen=True, eq=False)
class Refit(Road):
    """A head whose method is incremental, or whose old embeddings are gone, is carried on as a whole network is."""

    earlier: Learner | None = None  # that of the phase before
    dealt: Folds | None = None  # and the answers on those folds, if choosing the head has given them
    answers: Mapping[str, Answers] = field(default_factory=dict)

    stores_embeddings = True

    @cached_property
    def relearns(self) -> bool:
        is_anew = self.lesson.start is None or self.learner.method.relearns_head()
        return is_anew and self.lesson.samples.stores_every_class

    @cached_property
    def folds(self) -> Folds:
        is_new = None if self.relearns else self.lesson.is_new
        return self.dealt or Folds(self.lesson.samples, self.learner.settings.seed, is_new)

    def digest(self) -> str | None:
        return self.lesson.samples.digest()

    def fit(self, watch: Watch) -> Fit:
        return fitting.fit(self.learner, self.folds.data, watch) if self.relearns else super().fit(watch)

    def assess(self, *, has_validation: bool) -> Assessment:
        is_whole = self.lesson.samples.stores_every_class  # or else the images of some class would all seem unknown
        has_rule = is_whole and not self.learner.settings.always_answer
        return Assessment(
            self.cross_validated(twice=not has_validation) if self.validates else {},
            self.folds.novelty() if has_rule else None,
            self.folds.fair_distances() if has_rule else None,
            owes_nothing_to_history=is_whole and self.validates,
            may_take_back_balance=not self.learner.method.has_own_rule,
        )

    def cross_validated(self, *, twice: bool) -> dict[str, Answers]:
        """The second time is with look-alikes apart, if any are together."""
        if not self.relearns:
            carried = self.earlier and trials.cross_validated(self.learner, self.lesson, self.folds, self.earlier)
            return {TRIAL: carried} if carried else {}
        if not self.answers and not self.folds.asked().any():
            log.warning("There are too few images or groups to hold any out for validation.")
            return {}
        deals = {FOLDS: None if self.answers else self.folds, PARTED: self.folds.parted() if twice else None}
        wanted = {name: (folds, asked) for name, folds in deals.items() if folds and (asked := folds.asked()).any()}
        if wanted:
            again = ", with look-alikes together and apart" * (PARTED in wanted)
            log.info(f"Cross-validating on {self.folds.asked().sum():,} images{again}.")
        jobs = [Trial(self.learner, folds.numbers, asked) for folds, asked in wanted.values()]
        found = zip(wanted.items(), fitting.out_of_fold(jobs, self.folds.data), strict=True)
        return {**self.answers, **{name: folds.answers(asked, logits) for (name, (folds, asked)), logits in found}}
