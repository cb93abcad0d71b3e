"""The settings of a run, by the part that each belongs to; and the way there from the flat names that users type."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from tailwise.common.errors import TailwiseError
from tailwise.common.toml import with_plain_keys
from tailwise.settings.groups import Data, Encoding, Levelling, Runtime, Settings, Training, Varying
from tailwise.settings.options import Options

_GROUPS: dict[str, type[Options]] = {"data": Data, "encoder": Encoding, "runtime": Runtime}
_PART_OF = {name: part for part, group in _GROUPS.items() for name in group.model_fields}
SHARED = _PART_OF.keys()  # what the adapters and the head have in common
TABLES = {"head": "head_settings", "adapters": "adapter_settings"}
OF_PIXELS = {*Varying.model_fields, *Levelling.model_fields, "epoch_share"}  # which can do nothing to embeddings
_OF_LAST_LAYER = ("rebalance", "tau")


def nested(flat: Mapping[str, Any], *, has_adapters: bool, to: Mapping[str, Collection[str]]) -> dict[str, Any]:
    """The flat settings by their part: "data", "encoder", "runtime", "adapters" and "head".

    Those of training go to the adapters if there are any, or else to the head, which for a whole network is all of it.
    `to` names other parts for some. What stands in a part's own table is always that part's.
    """
    parts: dict[str, dict[str, Any]] = {part: {} for part in (*_GROUPS, *TABLES)}
    for name, value in flat.items():
        first = "adapters" if has_adapters and name not in _OF_LAST_LAYER else "head"
        for part in () if name in TABLES.values() else to.get(name, [_PART_OF.get(name, first)]):
            parts[part][name] = value
    for part in TABLES:
        parts[part] |= table(flat, part)
    return parts


def table(flat: Mapping[str, Any], part: str) -> dict[str, Any]:
    """The settings in the table of the "head" or of the "adapters"."""
    name = TABLES[part]
    values = with_plain_keys(getattr(Settings.parse({name: flat.get(name, {})}), name))
    if taken := values.keys() & {*SHARED, *TABLES.values()}:
        raise TailwiseError(f"The {part} cannot have a {min(taken)} of its own. Give it outside {name}.")
    return values


@dataclass(frozen=True)
class Recipe:
    """For a whole network, `head` is the training of all of it."""

    data: Data
    encoder: Encoding
    adapters: Training | None
    head: Training
    runtime: Runtime

    @classmethod
    def of(cls, head: Settings, adapters: Settings | None = None) -> Self:
        shared = {part: _only(group, head) for part, group in _GROUPS.items()}
        return cls(**shared, head=_only(Training, head), adapters=adapters and _only(Training, adapters))

    def flat(self, training: Training) -> Settings:
        """What the method of one part reads."""
        groups = self.data, self.encoder, self.runtime, training
        return Settings.model_construct(**{name: value for group in groups for name, value in group.named().items()})

    @cached_property
    def of_head(self) -> Settings:
        return self.flat(self.head)

    def with_(self, **flat: Any) -> Self:
        """With other values, which are not checked, for settings of the head or of the shared parts."""
        parts = nested(flat, has_adapters=False, to={})
        return replace(
            self, **{part: getattr(self, part).model_copy(update=parts[part]) for part in (*_GROUPS, "head")}
        )


def _only(group: type[Options], settings: Settings) -> Any:
    return group.model_construct(**{name: v for name, v in settings.named().items() if name in group.model_fields})
