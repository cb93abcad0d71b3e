"""The training methods, by name."""

from tailwise.methods.balanced_softmax import BalancedSoftmax
from tailwise.methods.base import Method
from tailwise.methods.ce import CrossEntropy, CrossEntropyDRW
from tailwise.methods.closed_form import NearestClassMean, Ridge
from tailwise.methods.gradient_reweighting import GradientReweighting
from tailwise.methods.ldam import LDAM, LDAMDRW
from tailwise.methods.replay import Joint, Naive, Replay

_ALL: list[type[Method]] = [
    CrossEntropy,
    CrossEntropyDRW,
    LDAM,
    LDAMDRW,
    BalancedSoftmax,
    GradientReweighting,
    Naive,
    Replay,
    Joint,
    NearestClassMean,
    Ridge,
]
METHODS = {method.name: method for method in _ALL}
