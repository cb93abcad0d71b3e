"""What an extension has changed: the accuracy on the old and on the new classes, before and after."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tailwise.catalogue.answers import Answers
from tailwise.engine.hardware import Hardware
from tailwise.research.lesson import Lesson
from tailwise.store.trained import Trained
from tailwise.trust import answering, validation
from tailwise.workflows.steps import scoring

_UNASKED = -2  # in place of a label from before, where the earlier model had learnt the image and had no fair answer


def record(
    parent: Trained,
    trained: Trained,
    lesson: Lesson,
    answers: Mapping[str, Answers],
    earlier_rows: np.ndarray,
    earlier_answers: Callable[[], Answers | None],
    hardware: Hardware,
    *,
    is_in_folds: bool,
) -> dict[str, Any]:
    """Each age is scored on the first set of images that has it.

    `earlier_rows` has each sample's row among the parent's, for which `earlier_answers` gives the held-out answers.
    """
    position, known = {name: label for label, name in enumerate(trained.classes)}, set(parent.classes)
    is_old = np.array([name in known for name in trained.classes])
    translated = np.array([*(position.get(name, -1) for name in parent.classes), -1])

    def before(part: Answers, asked: np.ndarray) -> np.ndarray:
        logits, distances = answering.heard(parent.of_stored(), part.samples.examples(asked), hardware)
        return translated[answering.judged(replace(part, logits=logits, distances=distances), parent.decision()).given]

    def held_out_before(part: Answers) -> np.ndarray:
        rows, given = earlier_rows[part.rows], np.full(len(parent.catalogue.samples) + 1, _UNASKED)
        was_learnt = np.append(parent.catalogue.samples.is_learnt, False)[rows]
        if was_learnt.any() and (old := earlier_answers()):
            given[old.rows] = translated[answering.judged(old, parent.decision()).given]
        result = given[rows]
        result[~was_learnt] = before(part, ~was_learnt)
        return result

    def sources() -> Iterator[tuple[str, Answers, np.ndarray]]:
        """The most telling first."""
        for split in ("test", "validation"):
            if split in answers:
                yield split, answers[split], before(answers[split], np.ones(len(answers[split]), dtype=bool))
        if forecast := validation.forecast(answers):
            yield "cross-validation" if is_in_folds else "validation", forecast.own, held_out_before(forecast.own)
        samples = lesson.samples
        exemplars = samples.select(samples.is_learnt & samples.is_stored & ~lesson.is_new)
        for name, images in {"held-out": scoring.held_rows(samples), "exemplars": exemplars}.items():
            if (asked := (images.labels >= 0) & is_old[images.labels]).any():
                part = answering.answers(trained.of_stored(), images, asked, hardware)
                yield name, part, before(part, np.ones(len(part), dtype=bool))

    change: dict[str, Any] = {when: {"new": None, "old": None} for when in ("before", "after")}
    scored_on = dict[str, str]()
    for name, part, earlier in sources():
        now = answering.judged(part, trained.decision()).given
        for age in {"new", "old"} - scored_on.keys():
            if (rows := (is_old[part.labels] == (age == "old")) & (earlier != _UNASKED)).any():
                scored_on[age] = name
                for when, given in {"before": earlier, "after": now}.items():
                    change[when][age] = float((given == part.labels)[rows].mean())
        if "old" in scored_on and ("new" in scored_on or is_old.all()):
            break
    named = {"scored_on": scored_on.get("new", scored_on.get("old")), "old_scored_on": scored_on.get("old")}
    return {"new_classes": [name for name in trained.classes if name not in known]} | change | named
