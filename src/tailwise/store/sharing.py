"""A copy of a model that predicts alike and says nothing of any one training image, in a folder."""

import copy
import json
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tailwise.catalogue import copies
from tailwise.catalogue.catalogue import Catalogue
from tailwise.common import files
from tailwise.common.errors import TailwiseError, some
from tailwise.common.lazy import ready
from tailwise.data.tags import YES
from tailwise.networks.rules import NearestMean
from tailwise.settings import OWN_BACKBONES, Reading
from tailwise.store import card, folder, parts
from tailwise.store.migrations.models import has_catalogue
from tailwise.store.records import RECIPE, RECORDS, Records
from tailwise.store.trained import Trained

CARD, LICENCE = "README.md", "LICENSE-backbone.txt"
OF_RUN = (*RECORDS, RECIPE, folder.CHECKPOINT)  # what a model's own folder has beside it


def check(trained: Trained, advice: str = "") -> None:
    """Refuse a model that would give an image's embedding away. `advice` is one more way out."""
    if lone := list(_classes_of_one(trained)):
        raise TailwiseError(
            f"The model has one image only of {some(lone)}, copies aside, so what it knows of that class is that "
            "image's embedding. Add images with `tailwise extend`, or remove the class with `tailwise edit --drop`."
            + advice
        )


def _classes_of_one(trained: Trained) -> Iterator[str]:
    """Not only the mean of such a class is its picture's embedding: a head's row for it is all but the same."""
    if not (trained.encoder.shows_lone_images or isinstance(trained.network.rule, NearestMean)):
        return
    if trained.has_several_labels:
        own = copies.numbered(trained.catalogue.samples)
        yield from (
            c for c, states in zip(own.classes, own.states.T, strict=True) if len({*own["picture"][states == YES]}) == 1
        )
        return
    samples, novelty = trained.catalogue.samples, trained.novelty
    for label in np.flatnonzero(copies.pictures_by_class(samples) == 1):
        stored = samples.with_classes([name := trained.classes[label]]).memory
        if novelty and 0 < len(stored) < trained.counts[label]:  # its mean may be of more than the memory keeps
            vectors = torch.from_numpy(stored.values())
            if (novelty(vectors) > 1e-3 * novelty.unit * vectors.norm(dim=1)).all():
                continue
        yield name


def replaced(place: str, names: Collection[str], read: Callable[[str], bytes]) -> list[str]:
    """Those of the files in a folder or a repository that an earlier model left. One that is in the way is refused."""
    if nested := [name for name in names if "/" in name and parts.tells_of_images(name.rpartition("/")[2])]:
        raise TailwiseError(f"{nested[0]} in {place} is another model's training data. Choose another place.")
    manifest: dict[str, Any] = {}
    if folder.MANIFEST in names:
        with suppress(ValueError, LookupError, TypeError):
            about = json.loads(read(folder.MANIFEST))
            manifest = about if "tailwise" in about["versions"] else {}
    is_ours = {
        folder.MANIFEST: bool(manifest),
        LICENCE: bool(manifest),
        CARD: CARD in names and b"library_name: tailwise" in read(CARD),
    }
    if foreign := [name for name, ours in is_ours.items() if name in names and not ours]:
        raise TailwiseError(f"{foreign[0]} in {place} is not tailwise's, so it is not replaced. Choose another place.")
    own = {*is_ours, *(OF_RUN if has_catalogue(manifest) else ())}
    return [name for name in names if name in own or parts.is_part(name)]


def write(trained: Trained, out: Path, name: str) -> None:
    """`name` is what the card tells its readers to load."""
    names = [path.relative_to(out).as_posix() for pattern in ("*", "*/*") for path in out.glob(pattern)]
    stale = replaced(str(out), names, lambda name: (out / name).read_bytes())
    if foreign := sorted(set(OF_RUN).intersection(names) - set(stale)):
        raise TailwiseError(f"{foreign[0]} in {out} belongs to no model, so it is not replaced. Choose another place.")
    trained = _without_images(trained)
    folder.write(replace(trained, records=Records()), out)
    for left in {RECIPE, LICENCE}.intersection(stale):
        (out / left).unlink()
    files.write(out / CARD, card.of(trained, name, LICENCE).encode())
    if (backbone := trained.network.architecture.backbone) not in OWN_BACKBONES:
        files.write(out / LICENCE, trained.origin.notice(backbone).encode())


def _without_images(trained: Trained) -> Trained:
    settings = {key: value for key, value in trained.run["settings"].items() if key not in Reading.model_fields}
    network, backbone = (
        copy.copy(trained.network),
        {"backbone": trained.origin.public_name(trained.network.architecture.backbone)},
    )
    network.architecture = network.architecture.model_copy(update=backbone)
    run = {"settings": settings | backbone, "data": None, "parent": None}
    # With no folder to link its backbone from, the copy shares no file with the model.
    empty = ready(Catalogue.empty(trained.classes))
    return replace(trained, open_catalogue=empty, id=ready(None), network=network, run=run, folder=None, is_shared=True)
