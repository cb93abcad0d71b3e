"""A shared copy on the Hugging Face hub, with no trace of the model that it replaces."""

import tempfile
from pathlib import Path

from huggingface_hub import HfApi
from huggingface_hub.errors import HfHubHTTPError

from tailwise.common.errors import TailwiseError
from tailwise.common.progress import log
from tailwise.store import folder, parts, sharing
from tailwise.store.trained import Trained

_MESSAGE = "Share a model"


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
        names = {file.rfilename for file in about.siblings or ()} - {".gitattributes"}
        if names and not overwrite:
            raise TailwiseError(f"The repository {repository} is not empty. Name another, or pass --overwrite.")
        with tempfile.TemporaryDirectory() as fetched, tempfile.TemporaryDirectory() as scratch:
            stale = sharing.replaced(
                repository,
                names,
                lambda name: Path(api.hf_hub_download(repository, name, cache_dir=fetched)).read_bytes(),
            )
            sharing.write(trained, Path(scratch), repository)
            api.upload_folder(repo_id=repository, folder_path=scratch, delete_patterns=stale, commit_message=_MESSAGE)
        if stale:
            _erase_history(api, repository)
    except TailwiseError:
        raise
    except Exception as error:  # each version of the client has its own kinds of network error
        raise TailwiseError(
            f"Cannot upload to {repository}: {_reason(error)}. Check the name and the network, and run `hf auth login`."
        ) from error
    return repository


def _erase_history(api: HfApi, repository: str) -> None:
    """The difference between two versions of a model gives away the images that only one of them has learnt."""
    try:
        api.super_squash_history(repository, commit_message=_MESSAGE)
    except Exception as error:
        raise TailwiseError(
            f"The model is in {repository}, but earlier versions are still in its history ({_reason(error)}). Repeat "
            "the command, or delete the repository."
        ) from error
    log.info(f"The history of {repository} is now one commit, so that no earlier model can be fetched from it.")
    try:  # a tag, a branch or a known commit would still lead to the large files
        present = api.model_info(repository, files_metadata=True).siblings or ()
        used = {file.rfilename for file in present} | {file.lfs.sha256 for file in present if file.lfs}
        stored = (file for file in api.list_lfs_files(repository) if used.isdisjoint([file.filename, file.file_oid]))
        old = [file for file in stored if parts.is_part(file.filename) or file.filename == folder.CHECKPOINT]
        api.permanently_delete_lfs_files(repository, old)
    except HfHubHTTPError as error:
        log.warning(
            f"The hub still stores the earlier model's large files ({_reason(error)}). Delete them under Storage in "
            f"the settings of {repository}."
        )


def _reason(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")
