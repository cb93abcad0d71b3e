"""Reading a DICOM file's values, in the units that its rescaling gives, such as Hounsfield's."""

from typing import IO

import numpy as np

from tailwise.data.images.depth import Deep, Note, Unreadable, check_size

SUFFIXES = (".dcm", ".dicom", ".ima")
HEAD = 132  # bytes


def begins(head: bytes) -> bool:
    return head[128:HEAD] == b"DICM"


def read(file: IO[bytes], note: Note) -> Deep:
    """No window is applied, since each file may have its own, and the model's one range must hold for all."""
    import pydicom
    from pydicom.pixels.processing import apply_color_lut, apply_modality_lut
    from pydicom.pixels.utils import pixel_array

    about = pydicom.dcmread(file)
    if "Rows" not in about:
        raise Unreadable("it is a DICOM file with no image")
    check_size(about.Rows, about.Columns)
    if int(about.get("NumberOfFrames") or 1) > 1:
        note("it has several frames, and only the first is used")
    values, kind = pixel_array(about, index=0), about.get("PhotometricInterpretation")
    if kind == "PALETTE COLOR":
        values = apply_color_lut(values, about)[..., :3]
        return Deep((values >> 8).astype(np.uint8) if values.max() > 255 else values.astype(np.uint8))
    # An enhanced file has its rescaling in the groups that its frames share.
    groups = about.get("SharedFunctionalGroupsSequence") or [{}]
    rescaled = apply_modality_lut(values, (groups[0].get("PixelValueTransformationSequence") or [about])[0])
    return Deep(values if np.array_equal(rescaled, values) else rescaled, white_is_zero=kind == "MONOCHROME1")
