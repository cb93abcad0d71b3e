"""Image classifiers for data in which some classes are rare and new classes keep arriving."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tailwise._version import __version__
from tailwise.errors import TailwiseError

if TYPE_CHECKING:
    from tailwise.api import Model, Prediction, inspect, load, stream, train
    from tailwise.studies.runner import study

__all__ = ["Model", "Prediction", "TailwiseError", "__version__", "inspect", "load", "stream", "study", "train"]


def __getattr__(name: str) -> Any:
    # Loaded on first use: importing PyTorch takes seconds, and `tailwise --help` must not wait for it.
    if name in __all__:
        return getattr(import_module("tailwise.studies.runner" if name == "study" else "tailwise.api"), name)
    raise AttributeError(f"module 'tailwise' has no attribute {name!r}")
