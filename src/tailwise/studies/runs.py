"""From a study's cells to runs. A run is named after all that decides its result, so studies can share it."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from tailwise.common.errors import TailwiseError, unknown
from tailwise.data import cuts
from tailwise.data.digest import digest
from tailwise.data.listing import Listing
from tailwise.data.readers import read_whole
from tailwise.loading import load_model
from tailwise.metrics.scores import GROUPS, group_of
from tailwise.settings import OWN_BACKBONES, Architecture, Level, Options, Reading, Runtime, Settings, recipes
from tailwise.studies.definition import Definition, Place
from tailwise.studies.records import label
from tailwise.workflows.steps import plan, reading, resolving


class Protocol(Options):
    """The arguments of `stream`."""

    tasks: int = Field(ge=1)
    base: int = Field(0, ge=0)
    order: Literal["ordered", "shuffled"] = "shuffled"


class _GroupLevels(Options):
    group_levels: tuple[Level, Level, Level] | None = None


class Data:
    """The study's images, read once for each way of reading them."""

    def __init__(self, data: Any, test: Any) -> None:
        self.data, self.test = data, test
        self._read: dict[Reading, tuple[dict[str, Listing], dict[str, str]]] = {}

    def whole(self, options: Reading) -> tuple[dict[str, Listing], dict[str, str]]:
        """Each split's listing, and each split's digest."""
        if options not in self._read:
            splits = read_whole(self.data, self.test, options)
            self._read[options] = splits, {name: digest(listing) for name, listing in splits.items()}
        return self._read[options]


@dataclass(frozen=True)
class Run:
    name: str  # of its folder
    label: str
    data: Data
    recipe: resolving.RecipeName
    given: dict[str, Any]
    plan: plan.Plan
    protocol: Protocol | None
    group_levels: Sequence[int] | None
    levels_of: "Run | None"

    def listings(self) -> dict[str, Listing]:
        """The images that it takes. This refuses what `train` or `stream` would."""
        settings = self.plan.settings
        listings = reading.cut(self.data.whole(settings.part(Reading))[0], settings)
        if len(listings) == 1 and not settings.validation:
            raise TailwiseError("A study needs images to score: a test split, --test or --set validation=0.15.")
        if self.protocol:
            cuts.task_sizes(len(listings["train"].classes), self.protocol.tasks, self.protocol.base)
        return listings

    def settings(self, runs: Path) -> dict[str, Any]:
        """Its settings. `runs` holds the finished run that it takes its levels from, if any."""
        given = dict(self.given)
        if self.levels_of:
            given["levels"] = load_model(runs / self.levels_of.name, device="cpu").levels
        elif self.group_levels:
            sizes = self.listings()["train"].sizes.items()
            given["levels"] = {name: self.group_levels[GROUPS.index(group_of(size))] for name, size in sizes}
        return given


@contextmanager
def blaming(name: str) -> Iterator[None]:
    try:
        yield
    except TailwiseError as error:
        raise TailwiseError(f"For {name}: {error}") from error


def resolved_leniently(recipe: resolving.RecipeName, given: Mapping[str, Any]) -> plan.Plan:
    """A study's settings are common to all of its runs, and need not do something in each."""
    return resolving.for_training(recipe, given, may_idle={*given, *Settings.model_fields})


def of_study(
    study: Definition, data: Data, seeds: int, scale: float, overrides: Mapping[str, Any]
) -> dict[Place, list[Run]]:
    """Each cell's runs, one for each seed."""
    runs: dict[Place, list[Run]] = {place: [] for place in study.cells}
    for place, cell in sorted(study.cells.items(), key=lambda entry: entry[1].levels_of is not None):
        for number in range(seeds):
            source = runs[cell.levels_of][number] if cell.levels_of else None
            runs[place].append(_run(label(*place), cell.settings | dict(overrides), number, scale, data, source))
    return runs


def _run(name: str, given: dict[str, Any], number: int, scale: float, data: Data, source: Run | None) -> Run:
    with blaming(name):
        recipe = str(given.pop("recipe", "frozen"))
        given.setdefault("keep_copies", True)  # the papers learn and score every image
        given.setdefault("always_answer", True)
        given.setdefault("names", False)
        given.setdefault("solver", "steps")  # so that its heads differ in their method alone
        arguments = {key: given.pop(key) for key in Protocol.model_fields if key in given}
        if arguments and "tasks" not in arguments:
            raise TailwiseError("`base` and `order` are for streams, which also need `tasks`.")
        protocol = Protocol.parse(arguments) if arguments else None
        group_levels = _GroupLevels.parse({"group_levels": given.pop("group_levels", None)}).group_levels
        if source and (source.protocol or source.plan.main.settings.augment != "curriculum"):
            raise TailwiseError("`levels_of` must name a run that has the curriculum and is no stream.")
        if source or group_levels:  # the levels themselves are known only when the run starts
            given |= {"augment": "curriculum", "curriculum": "fixed", "levels": 0}
        full = resolved_leniently(recipe, given).main.settings
        given |= {"epochs": max(1, round(full.epochs * scale)), "seed": full.seed + number}
        resolved = resolved_leniently(recipe, given)

    # Defaults are left out, so that a setting added by a later release renames no run.
    named = {"head_settings": (recipes.read(recipe, given.get("backbone")) | given).get("head_settings", {})}
    settings = resolved.main.settings.model_copy(update=named)
    implied = {*Runtime.model_fields, "variant", "keep_copies", "always_answer", "names"}
    decisive: dict[str, Any] = {
        "settings": settings.model_dump(mode="json", exclude=implied, exclude_defaults=True)
        | ({} if settings.keep_copies else {"keep_copies": False})
        | ({} if settings.always_answer else {"always_answer": False})
        | ({"names": True} if settings.names else {}),
        "method": resolved.main.method.model_dump(mode="json", exclude_defaults=True),
        "protocol": protocol and protocol.model_dump(),
        "levels": source.name if source else group_levels,
        "data": data.whole(settings.part(Reading))[1],
    }
    if resolved.main.method.revision:
        decisive["revision"] = resolved.main.method.revision
    if resolved.adapters:
        decisive["head"] = resolved.as_dict()["head_settings"]
    if settings.backbone not in OWN_BACKBONES:  # its own preprocessing stands in for what was not set
        decisive["set"] = sorted(settings.model_fields_set & Architecture.model_fields.keys())
        if settings.pretrained:  # a run that saw only the centre of each image must not pass for one of these
            decisive["whole"] = True
    key = hashlib.sha256(json.dumps(decisive, sort_keys=True).encode()).hexdigest()[:12]
    name = f"{name}, seed {settings.seed}"
    return Run(f"{settings.method}-{key}", name, data, recipe, given, resolved, protocol, group_levels, source)


def selected(runs: Mapping[Place, list[Run]], filters: Sequence[str]) -> list[Run]:
    """The runs that pass every filter and those that they take levels from, each once."""
    places = list(runs)
    for text in filters:
        wanted = _matching(runs, text, exactly=True) or set().union(
            *(_matching(runs, part) for part in text.split(","))
        )
        places = [place for place in places if place in wanted]
    if runs and not places:
        raise TailwiseError("No run passes all of the filters. To take either of two, write them with a comma.")
    chosen = [run for seed in zip(*(runs[place] for place in places), strict=True) for run in seed]  # one of each first
    return list({run.name: run for run in [*chosen, *(run.levels_of for run in chosen if run.levels_of)]}.values())


def _matching(runs: Mapping[Place, list[Run]], text: str, *, exactly: bool = False) -> set[Place]:
    """By the name of a row or column; failing that by a method or KEY=VALUE; failing that by part of a name."""

    def plain(name: object) -> str:
        return "".join(str(name).casefold().replace("_", "-").split())

    def traits(run: Run) -> set[str]:
        values = run.plan.as_dict() | (run.protocol.model_dump() if run.protocol else {})
        pairs = (f"{key}={value:g}" if type(value) is float else f"{key}={value}" for key, value in values.items())
        return set(map(plain, [values["method"], *pairs]))

    wanted = plain(text)
    places = {place for place in runs if wanted in map(plain, place)}
    if exactly or places:
        return places
    places = {place for place in runs if wanted in traits(runs[place][0])}
    places = places or {place for place in runs if wanted and any(wanted in plain(name) for name in place)}
    if not places:
        raise unknown("row, column or method", text.strip(), dict.fromkeys(filter(None, chain(*runs))))
    return places
