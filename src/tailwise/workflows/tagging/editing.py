"""`edit` and `calibrate`, where an image may have several labels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tailwise.catalogue import copies, tagging
from tailwise.catalogue.decisions import Change
from tailwise.catalogue.samples import Samples
from tailwise.common.errors import TailwiseError
from tailwise.data.tags import YES
from tailwise.store.destination import Destination
from tailwise.store.trained import Trained
from tailwise.workflows.steps import calibrating, describing, recording
from tailwise.workflows.steps.forgetting import Forgotten
from tailwise.workflows.steps.plan import Plan
from tailwise.workflows.tagging import concluding


def edit(
    parent: Trained,
    plan: Plan,
    destination: Destination,
    renamed: Mapping[str, str],
    dropped: Sequence[str],
    forgotten: Forgotten | None,
    descriptions: Mapping[str, str],
) -> Trained:
    """Dropping a label keeps its images, for their other labels."""
    concluding.check(plan, parent)
    old, decisions = parent.catalogue, parent.catalogue.decisions
    sets, names = {"": old.samples, **old.measured}, {**renamed, **dict.fromkeys(dropped)}
    masks = forgotten.rows if forgotten else [np.zeros(len(part), bool) for part in sets.values()]
    left = {
        use: copies.numbered(tagging.renamed(tagging.with_all_labels(part.select(~mask)), names).marked(picture=-1))
        for (use, part), mask in zip(sets.items(), masks, strict=True)
        if not (use and mask.all())
    }
    samples = left.pop("")
    if not samples.classes or descriptions.keys() - set(samples.classes):
        raise TailwiseError("With several labels an image, the model needs a label, and each label needs images.")

    def count(labels: Sequence[str]) -> int:
        return int((replace(old.samples, classes=tuple(labels)).states == YES).any(1).sum())

    changes = [Change("drop", count(dropped), tuple(dropped))] * bool(dropped)
    if forgotten:
        decisions = decisions.barring(forgotten.images, under_any_label=True)
        changes.append(Change("forget", sum(int(mask.sum()) for mask in masks)))
    changes += [Change("rename", count([*renamed]), tuple(renamed), tuple(renamed.values()))] * bool(renamed)
    decisions, described = describing.decided(decisions.after(recording.dated(changes, parent)), descriptions)
    return concluding.concluded(
        plan,
        replace(old, samples=samples, decisions=decisions.after(recording.dated(described, parent)), measured=left),
        parent,
        destination,
        plan.as_run(None, parent.id()),
        was={renamed.get(name, name): name for name in parent.classes if name not in dropped},
        recalls=calibrating.recalls_of(parent.calibration.renamed(renamed, dropped)),
    )


def calibrate(
    parent: Trained,
    plan: Plan,
    destination: Destination,
    images: Samples | None,
    recalls: Mapping[str, float],
    *,
    anew: bool,
) -> Trained:
    """`images` take the place of any that it was calibrated on. Without them it is calibrated `anew`, or as it was."""
    concluding.check(plan, parent)
    old = parent.catalogue
    measured = {use: part for use, part in old.measured.items() if use != "calibration" or not anew}
    if images is not None:
        if copies.are_learnt(images := tagging.heeded(images, old.decisions)[0], old.samples).all():
            raise TailwiseError("The model has learnt all of those images. Pass others, or leave DATA out.")
        measured["calibration"] = images.marked(phase=parent.phases)
    change = Change("calibrate", len(images or ()), tuple(recalls))
    return concluding.concluded(
        plan,
        replace(old, measured=measured, decisions=old.decisions.after(recording.dated([change], parent))),
        parent,
        destination,
        parent.run | {"parent": parent.id()},
        was={name: name for name in parent.classes},
        recalls=recalls,
        history=parent.records.history,
        recalibrates=anew or images is not None,
    )
