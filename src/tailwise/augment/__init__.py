"""Augmentation of whole batches of 8-bit RGB images, shaped (N, 3, H, W), on any device.

Random choices are drawn on the host from a NumPy generator, so nothing here reads from the device.
"""

from tailwise.augment.basic import cutout, random_crop, random_mirror, random_resized_crop
from tailwise.augment.curriculum import Curriculum
from tailwise.augment.operations import OPERATIONS, apply_operation, random_operations

__all__ = [
    "OPERATIONS",
    "Curriculum",
    "apply_operation",
    "cutout",
    "random_crop",
    "random_mirror",
    "random_operations",
    "random_resized_crop",
]
