"""Optional logging of each epoch to TensorBoard."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from statistics import fmean
from typing import Any


@contextmanager
def logger(folder: Path | None, done: int) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Yield the function that logs the epochs after the first `done`. Without a folder, it does nothing."""
    if folder is None:
        yield lambda record: None
        return
    from torch.utils.tensorboard import SummaryWriter

    steps = count(done + 1)

    def log(record: dict[str, Any]) -> None:
        scalars = {name: record[name] for name in ("loss", "learning_rate") if record[name] is not None}
        for split in record.keys() & {"validation", "test"}:
            scalars |= {f"{split}/{name}": record[split][name] for name in ("accuracy", "balanced_accuracy")}
        if record["levels"] is not None:
            scalars["mean_level"] = fmean(record["levels"])
        step = next(steps)
        for name, value in scalars.items():
            writer.add_scalar(name, value, step)

    with SummaryWriter(folder / "tensorboard", purge_step=done + 1, flush_secs=10) as writer:
        yield log
