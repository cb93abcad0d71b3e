"""The field's formats. Each has a reader here, which gives None for files that are not in its format."""

from collections.abc import Callable

from tailwise.common.errors import TailwiseError
from tailwise.data.readers.annotations import Annotations
from tailwise.data.readers.forms import camtrap_dp, coco, detections, voc, webdataset, yolo
from tailwise.data.readers.holding import Holding
from tailwise.settings import Reading

SUFFIXES = (".json", ".yaml", ".yml")  # of those that a user may name in place of their folder
READERS: dict[str, Callable[[Holding, Reading], Annotations | None]] = {
    "Camtrap DP": camtrap_dp.read,
    "COCO": coco.read,
    "Pascal VOC": voc.read,
    "YOLO": yolo.read,
    "WebDataset": webdataset.read,
    "MegaDetector": detections.of_megadetector,
    "SpeciesNet": detections.of_speciesnet,
}


def read(holding: Holding, reading: Reading) -> Annotations | None:
    """By the first reader that knows the files. People's labels come before a model's."""
    for name, reader in READERS.items():
        try:
            if found := reader(holding, reading):
                return found
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            fault = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
            raise TailwiseError(f"{holding.given or holding.root} is not valid {name}: {fault}.") from error
    return None
