"""The commands as Python functions. Import them from `tailwise`."""

from tailwise.api.inspection import inspect
from tailwise.api.model import Model, load, train
from tailwise.api.predictions import Prediction
from tailwise.api.streams import stream

__all__ = ["Model", "Prediction", "inspect", "load", "stream", "train"]
