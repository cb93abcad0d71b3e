"""The base of every group of settings."""

from collections.abc import Mapping
from typing import Any, Literal, Self, TypeVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator

from tailwise.common.errors import TailwiseError, choose, unknown


class Options(BaseModel):
    """A group of settings that is checked when it is made and never changes."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @field_validator("*", mode="before")
    @classmethod
    def _as_typed(cls, value: Any, info: ValidationInfo) -> Any:
        """Accept a choice in any letter case, and a list as text with commas or as its only item."""
        name = str(info.field_name)
        annotation = cls.model_fields[name].annotation
        if get_origin(annotation) is Literal and isinstance(value, str):
            return choose(name, value, get_args(annotation))
        if get_origin(annotation) is tuple and isinstance(value, str | int | float):
            return [item.strip() for item in str(value).strip("[]").split(",") if item.strip()]
        return value

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        try:
            return cls(**values)
        except ValidationError as error:
            first = error.errors()[0]
            name = str(first["loc"][0])
            if first["type"] == "extra_forbidden":
                raise unknown("setting", name, cls.model_fields) from None
            raise TailwiseError(f"Bad setting {name}={values.get(name)!r}: {first['msg'].lower()}.") from None

    @classmethod
    def choices(cls, name: str) -> list[str]:
        return list(get_args(cls.model_fields[name].annotation))

    def named(self) -> dict[str, Any]:
        """The settings that were given, and not left at their defaults."""
        return {name: getattr(self, name) for name in self.model_fields_set}

    def part(self, kind: type["Part"]) -> "Part":
        return kind(**{name: getattr(self, name) for name in kind.model_fields})


Part = TypeVar("Part", bound=Options)
