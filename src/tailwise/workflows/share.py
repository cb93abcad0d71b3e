"""`tailwise share`: a copy that holds nothing of any one training image, in a folder or on the hub."""

from tailwise.store import sharing, uploading
from tailwise.store.destination import Destination
from tailwise.store.trained import Trained


def to_folder(trained: Trained, destination: Destination) -> None:
    assert destination.path is not None
    sharing.check(trained)
    sharing.write(trained, destination.path, destination.path.resolve().name)


def to_hub(trained: Trained, repository: str, *, public: bool, overwrite: bool) -> str:
    """Return the repository's full name."""
    sharing.check(trained)
    return uploading.upload(trained, repository, public=public, overwrite=overwrite)
