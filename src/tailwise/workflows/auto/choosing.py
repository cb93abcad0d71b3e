"""The recipe `auto`: choosing `frozen` or `adapt`, the backbone and the size of the images, by a trial on a sample.

The choice depends on the data and the seed. The clock is read only to say how long the rest will take.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tailwise.common import progress, ranks
from tailwise.common.errors import TailwiseError
from tailwise.common.progress import log
from tailwise.data.listing import Listing
from tailwise.encoders import adapting, words
from tailwise.networks.backbones import hub
from tailwise.settings import Runtime, Schedule, Settings, Varying, recipes
from tailwise.settings.recipe import OF_PIXELS, table
from tailwise.store.destination import Destination
from tailwise.workflows.auto import heads, symmetries, trial
from tailwise.workflows.auto.trial import Outcome, Trial
from tailwise.workflows.steps import encoding, resolving
from tailwise.workflows.steps.plan import Plan, portable

_NOTHING_TO_GAIN = 0.97
_KNOWN_BY_NAME = 0.85  # the share of a head's score that its names reach alone, where the backbone knows these kinds
_OF_HEAD = {"method", "head", "variant", "rebalance", "weight_decay", "solver"}
_OF_MACHINE = Runtime.model_fields.keys() - {"precision"}
_OF_ADAPTERS = {"adapter_width", "adapter_blocks", "epoch_share", "adapter_settings"}


@dataclass(frozen=True)
class Request:
    """What the user has fixed, in a recipe of their own or as settings. It holds whichever way the choice falls."""

    recipe: resolving.RecipeName
    given: Mapping[str, Any]

    def wishes(self, backbone: object = None) -> dict[str, Any]:
        own = recipes.read(self.recipe, self.given.get("backbone") or backbone)
        return {name: value for name, value in own.items() if name != "auto"} | {
            name: value for name, value in self.given.items() if value is not None
        }

    @cached_property
    def settings(self) -> Settings:
        return self.plan("frozen").settings

    def with_text(self) -> "Request | None":
        """With the backbone that knows words. None if the user has named another, or a size, which it cannot take."""
        is_open = not self.wishes(recipes.read("frozen")["backbone"]).keys() & {"backbone", "image_size"}
        return replace(self, given={**self.given, "backbone": words.WITH_TEXT}) if is_open else None

    def plan(self, base: str, may_idle: Collection[str] = OF_PIXELS, **chosen: Any) -> Plan:
        """The method and the schedule are the head's, whichever the `base`."""
        wishes = self.wishes(recipes.read(base)["backbone"])
        head = table(wishes, "head")
        own = {name for name in {*wishes, *head} if name not in Settings.model_fields}  # a method's
        is_open = not (own or {*wishes, *head} & _OF_HEAD)
        wishes.pop("head_settings", None)
        if base == "adapt":
            names = sorted(wishes.keys() & {*own, *_OF_HEAD, *Schedule.model_fields})
            usual = {"method": recipes.read("frozen")["method"]}
            wishes["head_settings"] = usual | {name: wishes.pop(name) for name in names} | head
        else:
            wishes |= head
        plan = resolving.of_layers(recipes.read(base, wishes.get("backbone")), chosen, wishes, may_idle=may_idle)
        told = _told(
            plan.as_dict(),
            {name: value for name, value in (chosen | wishes).items() if name not in _OF_MACHINE},
        )
        if "backbone" in told:
            told["backbone"] = portable(told["backbone"])
        return replace(plan, choice={"recipe": {"base": base} | told, "reasons": []}, head_is_open=is_open)


def _told(checked: Mapping[str, Any], named: Mapping[str, Any]) -> dict[str, Any]:
    """The `checked` values of the settings that were `named`, as far as TOML can hold them."""
    values = {name: checked[name] for name in named if checked.get(name) is not None}
    return {name: _told(value, named[name]) if isinstance(value, dict) else value for name, value in values.items()}


def resolve(recipe: resolving.RecipeName, given: Mapping[str, Any]) -> Plan | Request:
    """A plan, unless the data must decide."""
    if not recipes.read(recipe).get("auto"):
        return resolving.for_training(recipe, given)
    request = Request(recipe, given)
    wishes = request.wishes()
    varied = Varying.parse({name: wishes[name] for name in wishes.keys() & Varying.model_fields.keys()})
    if resolving.augments(varied) or wishes.keys() & _OF_ADAPTERS:
        log.info("Using the recipe adapt, since these settings are for adapters.")
        return replace(request.plan("adapt", may_idle=()), choice=None, head_is_open=False)
    if not request.plan("frozen").fixed:
        return replace(request.plan("frozen", may_idle=()), choice=None, head_is_open=False)
    if wishes.keys() & OF_PIXELS:  # which only adapters could use
        request.plan("adapt", may_idle=())
    return request


def recipe(request: Request, listings: Mapping[str, Listing], destination: Destination, *, needs_words: bool) -> Plan:
    """The plan to go on with. Its backbone is fetched, and its range of pixel values measured."""
    training = listings["train"]
    if begun := destination.begun_run():
        return encoding.ready(_as_begun(request, begun), listings, begun["settings"])
    plan, reason, scores = _best(request, listings, needs_words)
    plan = encoding.fastest(plan, training)
    assert plan.choice is not None
    plan = replace(plan, choice=plan.choice | {"reasons": [f"Chose {_name(plan)}. {reason}"], "trial": scores})
    log.info(f"Chose {_name(plan)}. {reason}")
    if ranks.writes():
        log.info(f"The rest takes about {progress.duration(_seconds(plan, listings))}, less what the cache holds.")
    return plan


def _as_begun(request: Request, run: Mapping[str, Any]) -> Plan:
    """A run that is resumed keeps its choices, even where this machine's rounding would tip them the other way."""
    begun = run["settings"]
    if begun["backbone"] == portable(words.WITH_TEXT):
        request = request.with_text() or request
    turns: dict[str, Any] = {"quarter_turns": True} if begun["quarter_turns"] else {}
    plan = request.plan("adapt" if begun["adapter_width"] else "frozen", **turns)
    head = begun["head_settings"] if begun["adapter_width"] else begun
    if plan.head_is_open and head and begun["frozen"]:
        plan = resolving.with_head(plan, {name: head[name] for name in heads.CHOSEN if name in head})
    return replace(plan, choice=run.get("choice") or {}, head_is_open=plan.head_is_open and not head)


def _best(request: Request, listings: Mapping[str, Listing], needs_words: bool) -> tuple[Plan, str, dict[str, float]]:
    """Also the reason, and each candidate's balanced accuracy."""
    training, untried = listings["train"], list[str]()

    def ready(base: str, asked: Request = request, **chosen: Any) -> Plan:
        with ranks.in_turn(), progress.hushed():
            return encoding.with_range(asked.plan(base, **chosen).with_backbone(), training)

    def resized(base: str, plan: Plan, size: int | None) -> Plan:
        """`plan` itself, if there is no `size` or the backbone refuses it."""
        try:
            smaller = ready(base, image_size=size) if size else plan
            return smaller if smaller.fixed and smaller.fixed.body else plan
        except TailwiseError:
            return plan

    def snug(base: str, plan: Plan) -> Plan:
        return resized(base, plan, side and trial.snug_size(plan, side))

    def optional(base: str, asked: Request) -> Plan | None:
        try:
            plan = ready(base, asked)
        except hub.Unreachable:
            plan = None
        if all(ranks.gathered(plan is not None)):
            return plan
        backbone = asked.plan(base).settings.backbone
        untried.append(f"{base} with {backbone} was not tried, since that backbone cannot be downloaded.")
        log.warning(f"The recipe {untried[-1]}")
        return None

    worded = (asked := request.with_text()) and (ready if needs_words else optional)("frozen", asked)
    frozen = encoding.surveyed(worded, listings) if worded else encoding.fetched(request.plan("frozen"), listings)
    assert frozen.fixed is not None
    if needs_words:
        return frozen, "Descriptions need a backbone's text tower, which adapters would move away from.", {}
    if not worded and not frozen.fixed.is_adaptable:
        return replace(frozen, head_is_open=False), "Only a transformer can be adapted.", {}
    if len(training) < trial.FEWEST:
        return frozen, " The recipe ".join([f"A trial of others needs {trial.FEWEST} images.", *untried]), {}

    sample = trial.sample(training, frozen.settings.seed)
    side = None if "image_size" in request.wishes() else trial.longest_side(sample, frozen.settings)
    first = frozen if worded else snug("frozen", frozen)
    log.info(f"Trying what suits these images, on {len(sample):,} of them.")

    def fast(plan: Plan) -> Plan:
        return encoding.fastest(plan, training)

    def is_settled() -> bool:
        return any(one.score >= _NOTHING_TO_GAIN or _is_known_by_name(one) for _, one in outcomes)

    if (test := Trial.of(fast(first), sample)) is None:
        return frozen, "Too few images can be held out for a trial.", {}
    outcomes, adapt = [(first, test.frozen(fast(first)))], None
    if not is_settled():
        other = optional("frozen", request) if worded else None
        if second := snug("frozen", other) if other else frozen if first is not frozen else None:
            outcomes.append((second, test.frozen(fast(second))))
    if not is_settled() and (adapt := optional("adapt", request)):
        adapt = snug("adapt", adapt)
        # One of several labels is often a small part of the image, which a smaller size would lose.
        tried = resized("adapt", adapt, None if training.tags else side and trial.brief_size(adapt))
        if "quarter_turns" not in request.wishes() and ranks.gathered(symmetries.lie_at_any_angle(tried, training))[0]:
            log.info("The images lie at any angle, so the adapters also learn from them turned.")
            adapt, tried = (
                ready("adapt", image_size=p.settings.image_size, quarter_turns=True) for p in (adapt, tried)
            )
        outcomes.append((tried, test.adapted(tried)))
    best, leading = outcomes[0]
    for plan, outcome in outcomes[1:]:
        if outcome.beats(leading):
            best, leading = plan, outcome
    scores = {_name(plan): outcome.score for plan, outcome in outcomes}
    reason = " The recipe ".join(
        [_reason(scores, leading, "Mean average precision" if training.tags else "Balanced accuracy"), *untried]
    )
    return adapt if adapt and best.adapters else best, reason, scores


def _is_known_by_name(outcome: Outcome) -> bool:
    """Names that do as well as a head by being no better than chance do not count."""
    return outcome.by_names >= max(_KNOWN_BY_NAME * outcome.score, 2 / 3)


def _reason(scores: Mapping[str, float], leading: Outcome, measure: str) -> str:
    listed = "; ".join(f"{name}: {score:.1%}" for name, score in scores.items())
    if leading.score >= _NOTHING_TO_GAIN:
        verdict = "That leaves nothing to gain."
    elif _is_known_by_name(leading):
        verdict = f"The names alone get {leading.by_names:.1%}, so it knows these kinds, and no other was tried."
    else:
        verdict = "A later one is chosen only where it leads by more than the trial's noise."
    return f"{measure} in a trial, on {leading.images:,} held-out images, was for {listed}. {verdict}"


def _name(plan: Plan) -> str:
    settings = plan.settings
    return f"{'adapt' if plan.adapters else 'frozen'} with {settings.backbone} at {settings.image_size} pixels"


def _seconds(plan: Plan, listings: Mapping[str, Listing]) -> float:
    passes, training = float(sum(map(len, listings.values()))), len(listings["train"])
    if plan.adapters:
        settings = plan.main.settings
        taught = round(training * (1 - settings.validation))
        passes += training + settings.epochs * adapting.passes_per_epoch(settings, taught, training - taught)
    assert plan.fixed is not None
    return passes * plan.fixed.seconds_per_image(plan.exact) / ranks.count()
