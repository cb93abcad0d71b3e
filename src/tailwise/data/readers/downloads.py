"""The data sets that torchvision downloads."""

import json

from tailwise.common import files
from tailwise.common.errors import TailwiseError
from tailwise.data.listing import Files, Indexed, Listing

NAMES = ("cifar10", "cifar100", "food101")


def read(name: str) -> dict[str, Listing]:
    try:
        return {split: _read_split(name, split) for split in ("train", "test")}
    except (OSError, RuntimeError) as error:
        raise TailwiseError(
            f"Cannot download {name} ({error}). Without a network, pass a folder that holds the images."
        ) from error


def _read_split(name: str, split: str) -> Listing:
    from torchvision import datasets

    root = files.cache_folder() / "downloads"
    if name == "food101":
        datasets.Food101(root, split, download=True)
        folder = root / "food-101"
        index = json.loads((folder / "meta" / f"{split}.json").read_bytes())
        paths = [folder / "images" / f"{stem}.jpg" for stems in index.values() for stem in stems]
        return Listing.of(Files(paths), (label for label, stems in index.items() for _ in stems))
    kind = datasets.CIFAR10 if name == "cifar10" else datasets.CIFAR100
    cifar = kind(root, train=split == "train", download=True)
    labels = (cifar.classes[target] for target in cifar.targets)
    return Listing.of(Indexed(cifar.data.__getitem__), labels, cifar.classes)
