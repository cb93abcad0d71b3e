"""Embedding words, so that they can be compared with a fixed encoder's images."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tailwise.common import files, ranks
from tailwise.common.errors import TailwiseError
from tailwise.data.features import Features
from tailwise.data.images.fingerprints import FINGERPRINT
from tailwise.encoders.encoder import Encoder
from tailwise.networks.backbones import hub, text
from tailwise.networks.backbones.origin import Origin

WITH_TEXT = "google/siglip2-base-patch16-224"


class NoTower(TailwiseError):
    """The backbone has none."""


def plain(words: str) -> str:
    """The text that is embedded. SigLIP2's tokenizer does not lower the case, although it learnt no capitals."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])|_", " ", words.encode(errors="replace").decode())
    return re.sub(r"^(an? (photo|picture|image) of )?(an? )?(?=\D.)", "", " ".join(spaced.lower().split()))


def may_have_tower(encoder: Encoder) -> bool:
    return encoder.source is not None and text.is_of_family(encoder.source)


def no_tower(encoder: Encoder) -> NoTower:
    return NoTower(
        f"The backbone {encoder.architecture.backbone} is used without a text tower, so words mean nothing to it. "
        f"Train with --recipe frozen --backbone {WITH_TEXT}."
    )


def embedded(texts: Sequence[str], encoder: Encoder, origin: Origin) -> np.ndarray:
    """A row for each text, through the cache. Raises `NoTower`, or `hub.Unreachable` if it is not to be had."""
    if encoder.source is None or not may_have_tower(encoder):
        raise no_tower(encoder)
    keys = {one: hashlib.sha256(one.encode()).hexdigest().encode() for one in texts}
    with ranks.in_turn(), Features(f"{encoder.source.checksum[:32]}-text") as cache:
        found = {one: cached[1] for one, key in keys.items() if (cached := cache.get(key))}
        if missing := [one for one in keys if one not in found]:
            vectors = _by_tower(missing, encoder, origin)
            cache.add([keys[one] for one in missing], np.zeros(len(missing), FINGERPRINT), vectors)
            found |= zip(missing, vectors, strict=True)
    return np.stack([found[one] for one in texts])


def remember(folder: Path, encoder: Encoder) -> None:
    """A model does not say where on this machine its backbone came from, so the cache does."""
    if may_have_tower(encoder) and folder.is_dir():
        files.write(_note(encoder), bytes(folder.resolve()))


def _note(encoder: Encoder) -> Path:
    assert encoder.source is not None
    return files.cache_folder() / "towers" / encoder.source.checksum[:32]


def _folders(encoder: Encoder, origin: Origin) -> Iterator[Path]:
    name = encoder.architecture.backbone
    noted = [Path(_note(encoder).read_bytes().decode(errors="surrogateescape"))] if _note(encoder).exists() else []
    yield from filter(Path.is_dir, [Path(name).expanduser(), *noted])
    if not origin.is_in_folder(name):
        yield hub.folder_with(name.partition("@")[0], origin.revision, text.TOKENIZER)


def _by_tower(texts: Sequence[str], encoder: Encoder, origin: Origin) -> np.ndarray:
    assert encoder.source is not None
    name, lacking = encoder.architecture.backbone, list[Path]()
    for folder in _folders(encoder, origin):
        with text.Tower(folder) as tower:
            if tower.belongs_to(encoder.source):
                if all((folder / file).is_file() for file in text.TOKENIZER):
                    return tower.embedded(texts)
                raise hub.Unreachable(f"The text tower of {name} needs its {' and '.join(text.TOKENIZER)} in {folder}.")
            lacking.append(folder)
    if lacking:
        raise no_tower(encoder)
    raise hub.Unreachable(f"The text tower is in the backbone's own folder. Put that, or a link to it, at {name}.")
