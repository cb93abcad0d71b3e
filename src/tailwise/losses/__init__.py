"""Losses for imbalanced classes. They are ordinary modules and work in any PyTorch loop."""

from tailwise.losses.gradient_reweighting import GradientReweighter
from tailwise.losses.long_tailed import BalancedSoftmaxLoss, LDAMLoss, effective_number_weights

__all__ = ["BalancedSoftmaxLoss", "GradientReweighter", "LDAMLoss", "effective_number_weights"]
