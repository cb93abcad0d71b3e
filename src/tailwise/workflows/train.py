"""`tailwise train`: a new model."""

from collections.abc import Sequence
from typing import Any

from tailwise.common import ranks
from tailwise.data import typos
from tailwise.store.destination import Destination
from tailwise.store.trained import Trained
from tailwise.workflows.auto import choosing
from tailwise.workflows.auto.choosing import Request
from tailwise.workflows.steps import adapting, concluding, encoding, learning, reading
from tailwise.workflows.steps.plan import Plan


def train(
    asked: Plan | Request, data: Any, test: Any, destination: Destination, allowed: Sequence[str] = ()
) -> Trained:
    """`allowed` are names that the user vouches for."""
    with ranks.in_turn():
        listings = reading.read(data, test, asked.settings)
    if not (asked.settings.keep_copies or destination.begun_run()):  # a benchmark takes its data as it comes
        typos.check_first(listings["train"].sizes, allowed)
    if isinstance(asked, Request):
        plan = choosing.recipe(asked, listings, destination)
    else:
        plan = encoding.ready(asked, listings, destination.begun())
    plan, arrival = encoding.encode({"train": listings["train"]} if plan.adapters else listings, plan)
    adapted = None
    if plan.adapters:
        readable = listings["train"].at(arrival["train"]["position"])
        adapted = adapting.adapt(plan, arrival["train"], readable, destination)
        plan, arrival = adapted.plan, adapted.encode(listings | {"train": readable})
    return concluding.reported(learning.learn(plan, arrival, None, destination, adapted), destination)
