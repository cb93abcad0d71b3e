"""Image classifiers for data in which some classes are rare and new classes keep arriving."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from tailwise._version import __version__
from tailwise.common.errors import TailwiseError

if TYPE_CHECKING:
    from tailwise.data.cache import cache
    from tailwise.estimator import Classifier
    from tailwise.loading import compare, load
    from tailwise.metrics.scores import Scores
    from tailwise.model import Model, train
    from tailwise.serving.answering import Prediction
    from tailwise.serving.exported import Export
    from tailwise.studies.runner import study
    from tailwise.workflows.fit_head import Head, fit_head
    from tailwise.workflows.inspect import inspect
    from tailwise.workflows.stream import stream

# onnxruntime calls its maker unless this is set before anything imports it, as PyTorch's exporter may.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = [
    "Classifier",
    "Export",
    "Head",
    "Model",
    "Prediction",
    "Scores",
    "TailwiseError",
    "__version__",
    "cache",
    "compare",
    "fit_head",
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
    "Scores": "metrics.scores",
    "Head": "workflows.fit_head",
    "fit_head": "workflows.fit_head",
    "compare": "loading",
    "load": "loading",
    "cache": "data.cache",
    "inspect": "workflows.inspect",
    "stream": "workflows.stream",
    "study": "studies.runner",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use: importing PyTorch takes seconds, and `tailwise --help` must not wait for it.
    if name in __all__:
        return getattr(import_module(f"tailwise.{_MODULES.get(name, 'model')}"), name)
    raise AttributeError(f"module 'tailwise' has no attribute {name!r}")
