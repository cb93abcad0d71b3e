"""Image classifiers for data in which some classes are rare and new classes keep arriving."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from tailwise._version import __version__
from tailwise.common.errors import TailwiseError

if TYPE_CHECKING:
    from tailwise.audit.inspection import inspect
    from tailwise.data.cache import cache
    from tailwise.estimator import Classifier
    from tailwise.loading import load
    from tailwise.model import Model, train
    from tailwise.serving.answering import Prediction
    from tailwise.serving.exported import Export
    from tailwise.studies.runner import study
    from tailwise.training.streams import stream

# onnxruntime calls its maker unless this is set before anything imports it, as PyTorch's exporter may.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = [
    "Classifier",
    "Export",
    "Model",
    "Prediction",
    "TailwiseError",
    "__version__",
    "cache",
    "inspect",
    "load",
    "stream",
    "study",
    "train",
]
_MODULES = {
    "Classifier": "estimator",
    "Export": "serving.exported",
    "Prediction": "serving.answering",
    "load": "loading",
    "cache": "data.cache",
    "inspect": "audit.inspection",
    "stream": "training.streams",
    "study": "studies.runner",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use: importing PyTorch takes seconds, and `tailwise --help` must not wait for it.
    if name in __all__:
        return getattr(import_module(f"tailwise.{_MODULES.get(name, 'model')}"), name)
    raise AttributeError(f"module 'tailwise' has no attribute {name!r}")
