"""Between reading and encoding: all that a new model's plan needs of its backbone and its images."""

from collections.abc import Mapping
from typing import Any

from tailwise.common import ranks
from tailwise.data.listing import Listing
from tailwise.training import encoding, speeding
from tailwise.training.plan import Plan


def fetched(plan: Plan, listings: Mapping[str, Listing], begun: Mapping[str, Any] | None = None) -> Plan:
    """With its backbone and its range of pixel values. `begun` are the settings of a run that is resumed."""
    with ranks.in_turn():
        plan = plan.with_backbone(begun).with_range(listings["train"])
        encoding.check(listings, plan)
    return plan


def ready(plan: Plan, listings: Mapping[str, Listing], begun: Mapping[str, Any] | None = None) -> Plan:
    """And with its encoder's number format."""
    return speeding.chosen(fetched(plan, listings, begun), listings["train"])
