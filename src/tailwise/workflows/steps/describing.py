"""Giving each class its words: its description, its name and its former names."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tailwise import memory
from tailwise.catalogue.catalogue import Catalogue
from tailwise.catalogue.decisions import Change, Decisions
from tailwise.common.errors import TailwiseError, some
from tailwise.common.progress import log
from tailwise.data import names, typos
from tailwise.encoders import words
from tailwise.networks.backbones.hub import Unreachable
from tailwise.workflows.steps.plan import Plan


def matched(
    given: Mapping[str, str],
    classes: Sequence[str],
    decisions: Decisions,
    allowed: Collection[str],
    ignored: Sequence[str] = (),
) -> dict[str, str]:
    """Under the names of the `classes`. Any other is a new class.

    One that looks like a slip is refused, unless it is `allowed` or its description spells it the same way.
    """
    result: dict[str, str] = {}
    for typed, text in given.items():
        found = names.among(classes, [typed])
        name = names.one_of(classes, typed) if found else decisions.todays(typed).name
        if names.among([name], ignored):
            raise TailwiseError(f"The class {name!r} is to be described, and also left out. Choose one.")
        if result.setdefault(name, text) != text:
            raise TailwiseError(f"The class {name!r} has two descriptions. Keep one.")
    new = [name for name in result if name not in classes]
    repeated = [name for name in new if re.search(rf"\b{re.escape(words.plain(name))}s?\b", words.plain(result[name]))]
    typos.check_names(dict.fromkeys(new, 0), classes, [*names.among(new, allowed), *repeated])
    names.warn_of([*classes, *new], new)
    return result


def for_data(allowed: Sequence[str], given: Collection[str], arriving: Sequence[str]) -> list[str]:
    """Of the names that the user vouches for, those that are not just for a description."""
    return [name for name in allowed if names.among(arriving, [name]) or not names.among(list(given), [name])]


def check(given: Mapping[str, str], plan: Plan) -> None:
    """Refuse descriptions that the model could not use, before the long work."""
    if not given:
        return
    if not plan.settings.names:
        raise TailwiseError(
            "With names=false, descriptions would do nothing. Pass --set names=true, or leave them out."
        )
    words.embedded(list(map(words.plain, given.values())), plan.encoder, plan.origin)
    if not memory.quota(plan.settings, 2):
        raise TailwiseError(
            "Descriptions are weighed on the embeddings that a model keeps. Give it a --memory above 0."
        )


def decided(decisions: Decisions, given: Mapping[str, str]) -> tuple[Decisions, list[Change]]:
    changed = tuple(name for name, text in given.items() if decisions.classes.get(name) != text)
    return replace(decisions, classes={**decisions.classes, **given}), [Change("describe", 0, changed)] * bool(changed)


def with_words(plan: Plan, catalogue: Catalogue, *, fetch: bool = True) -> tuple[Plan, Catalogue]:
    """The plan with each class's words, and the catalogue with the classes that have nothing else, which come last.

    Unless it is to `fetch` more, only the words that the catalogue has embedded are used.
    """
    samples, decisions = catalogue.samples.without_empty_classes(), catalogue.decisions
    described = [name for name, text in decisions.classes.items() if text and name not in samples.classes]
    is_possible = words.may_have_tower(plan.encoder) and samples.stores_every_class
    if not (plan.settings.names and is_possible):
        if described:
            raise TailwiseError(
                f"The classes {some(described)} have only their descriptions, which need names=true and embeddings of "
                "all the others. To go on without them, remove them with `tailwise edit --drop`."
            )
        return replace(plan, vocabulary={}), catalogue
    texts = {name: [decisions.classes.get(name), name, *decisions.former_names(name)] for name in samples.classes}
    texts |= {name: [decisions.classes[name]] for name in described}
    wanted = {name: list(dict.fromkeys(map(words.plain, filter(None, own)))) for name, own in texts.items()}
    vectors = dict(catalogue.texts)
    if fetch and (missing := [text for own in wanted.values() for text in own if text not in vectors]):
        vectors |= embedded(missing, plan, is_needed=any(wanted[name][0] in missing for name in described))
    vocabulary = {name: {text: vectors[text] for text in own if text in vectors} for name, own in wanted.items()}
    classes = (*samples.classes, *described)
    return replace(plan, vocabulary={name: own for name, own in vocabulary.items() if own}), replace(
        catalogue,
        samples=replace(samples, classes=classes),
        measured={name: replace(images, classes=classes) for name, images in catalogue.measured.items()},
        texts={text: vector for own in vocabulary.values() for text, vector in own.items()},
    )


def embedded(texts: Sequence[str], plan: Plan, *, is_needed: bool) -> dict[str, np.ndarray]:
    try:
        return dict(zip(texts, words.embedded(texts, plan.encoder, plan.origin), strict=True))
    except (words.NoTower, Unreachable) as error:
        if is_needed:
            raise
        if isinstance(error, Unreachable):
            log.warning(f"Going on without the names {some(texts)}, which the next change will try again. {error}")
        return {}
