"""Settings in small typed groups, and the recipes."""

from tailwise.settings.groups import (
    OWN_BACKBONES,
    Architecture,
    Augmenting,
    Cutting,
    Fraction,
    Framing,
    Level,
    Levelling,
    Positive,
    Reading,
    Remembering,
    Runtime,
    Schedule,
    Settings,
    Staging,
    Validating,
)
from tailwise.settings.options import Options

__all__ = [
    "OWN_BACKBONES",
    "Architecture",
    "Augmenting",
    "Cutting",
    "Fraction",
    "Framing",
    "Level",
    "Levelling",
    "Options",
    "Positive",
    "Reading",
    "Remembering",
    "Runtime",
    "Schedule",
    "Settings",
    "Staging",
    "Validating",
]
