"""A copy of a model that predicts alike and says nothing of any one training image, in a folder or on the hub."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from huggingface_hub import HfApi

from tailwise.common import files
from tailwise.common.errors import TailwiseError, some
from tailwise.data.catalogue import blank_entries
from tailwise.networks.rules import NearestMean
from tailwise.settings import Reading
from tailwise.store import card, folder
from tailwise.store.records import Records
from tailwise.store.trained import Trained

CARD = "README.md"


def check(trained: Trained) -> None:
    has_means = trained.encoder or isinstance(trained.network.rule, NearestMean)
    stored = trained.catalogue.memory.counts
    sizes = zip(trained.classes, np.where(stored > 0, stored, trained.catalogue.counts), strict=True)
    if has_means and (lone := [name for name, size in sizes if size == 1]):
        raise TailwiseError(
            f"The model has one image only of {some(lone)}, so what it knows of that class is that image's embedding. "
            "Add images with `tailwise extend`, or remove the class with `tailwise edit --drop`."
        )


def write(trained: Trained, out: Path, name: str) -> None:
    """`name` is what the card tells its readers to load."""
    if (out / CARD).exists() and b"library_name: tailwise" not in (out / CARD).read_bytes():
        raise TailwiseError(
            f"{out / CARD} is not a model card of tailwise's, so it is not replaced. Choose another folder."
        )
    labels = np.array(trained.classes, dtype=object).repeat(trained.catalogue.counts)
    catalogue = replace(trained.catalogue.keeping(np.arange(0)), entries=blank_entries(labels))
    settings = {key: value for key, value in trained.run["settings"].items() if key not in Reading.model_fields}
    run = {"settings": settings, "data": None, "parent": None}
    # With no folder to link its backbone from, the copy shares no file with the model.
    folder.write(replace(trained, catalogue=catalogue, run=run, records=Records(), folder=None, is_shared=True), out)
    files.write(out / CARD, card.of(trained, name).encode())


def upload(trained: Trained, repository: str, *, public: bool, overwrite: bool) -> str:
    """Return the repository's full name."""
    api = HfApi()
    try:
        repository = api.create_repo(repository, private=not public, exist_ok=True).repo_id
        about = api.model_info(repository)
        if bool(about.private) == public:
            state, advice = ("private", "Leave out") if public else ("public", "To publish the model there, pass")
            raise TailwiseError(
                f"The repository {repository} exists and is {state}. {advice} --public, or name another."
            )
        if not overwrite and {file.rfilename for file in about.siblings or ()} - {".gitattributes"}:
            raise TailwiseError(f"The repository {repository} is not empty. Name another, or pass --overwrite.")
        with tempfile.TemporaryDirectory() as scratch:
            write(trained, Path(scratch), repository)
            stale = [f"{kind}-*.safetensors" for kind in ("weights", "backbone", "adapters")]
            api.upload_folder(
                repo_id=repository, folder_path=scratch, delete_patterns=stale, commit_message="Share a model"
            )
    except TailwiseError:
        raise
    except Exception as error:  # each version of the client has its own kinds of network error
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise TailwiseError(
            f"Cannot upload to {repository}: {reason}. Check the name and the network, and run `hf auth login`."
        ) from error
    return repository
