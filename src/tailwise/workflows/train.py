"""`tailwise train`: a new model."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

from tailwise.catalogue.decisions import Decisions
from tailwise.common import ranks
from tailwise.data import typos
from tailwise.data.images import survey
from tailwise.store.destination import Destination
from tailwise.store.trained import Trained
from tailwise.workflows.auto import choosing
from tailwise.workflows.auto.choosing import Request
from tailwise.workflows.steps import adapting, concluding, describing, encoding, learning, reading
from tailwise.workflows.steps.plan import Plan
from tailwise.workflows.tagging import learning as tagging
from tailwise.workflows.tagging.concluding import check


def train(
    asked: Plan | Request,
    data: Any,
    test: Any,
    destination: Destination,
    allowed: Sequence[str] = (),
    descriptions: Mapping[str, str] = MappingProxyType({}),
) -> Trained:
    """`allowed` are names that the user vouches for."""
    with ranks.in_turn():
        listings = reading.read(data, test, asked.settings, described=descriptions, several=True)
    sizes, are_several = listings["train"].label_sizes, listings["train"].tags is not None
    classes = list(sizes)
    if are_several:
        check(asked.plan("frozen") if isinstance(asked, Request) else asked)
    if not (asked.settings.keep_copies or destination.begun_run()):  # a benchmark takes its data as it comes
        typos.check_first(sizes, describing.for_data(allowed, descriptions, classes))
    descriptions = describing.matched(descriptions, classes, Decisions(), allowed, asked.settings.ignore_labels)
    if isinstance(asked, Request):
        plan = choosing.recipe(asked, listings, destination, needs_words=bool(descriptions))
    else:
        plan = encoding.ready(asked, listings, destination.begun())
    describing.check(descriptions, plan)
    survey.tell_of_shrinking(listings["train"], plan.settings.image_size)
    if are_several:
        return tagging.train(plan, listings, destination, descriptions)
    plan, arrival = encoding.encode({"train": listings["train"]} if plan.adapters else listings, plan, [*descriptions])
    adapted = None
    if plan.adapters:
        readable = listings["train"].at(arrival["train"]["position"])
        adapted = adapting.adapt(plan, arrival["train"], readable, destination)
        plan, arrival = adapted.plan, adapted.encode(listings | {"train": readable}, [*descriptions])
    trained = learning.learn(plan, arrival, None, destination, adapted, descriptions=descriptions)
    return concluding.reported(trained, destination)
