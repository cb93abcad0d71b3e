"""Carrying out a study's runs: one after another or several at a time, and up to a time limit."""

import logging
import multiprocessing
import pickle
import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from tailwise.common import deadline
from tailwise.common.errors import TailwiseError
from tailwise.common.escaping import for_terminal
from tailwise.common.process import tune_process
from tailwise.common.progress import console, log
from tailwise.store import folder
from tailwise.store.destination import PHASES, claim
from tailwise.store.records import HISTORY, METRICS
from tailwise.studies.records import is_finished
from tailwise.studies.runs import Protocol, Run, resolved_leniently
from tailwise.workflows import stream, train
from tailwise.workflows.steps.resolving import RecipeName

_MOST_ON_A_GPU = 12
_DIED = "A process died. Memory may be short, or a script may lack `if __name__ == '__main__':`. Try --jobs 1."


@dataclass(frozen=True)
class Job:
    """A run, as another process can take it."""

    data: Any
    test: Any
    out: Path
    recipe: RecipeName
    settings: Mapping[str, Any]
    protocol: Protocol | None
    end: float
    keeps_model: bool

    def __call__(self) -> str | None:
        """Start it or go on with it. Return the cause, if it fails."""
        try:
            with deadline.until(self.end):
                deadline.check()
                plan = resolved_leniently(self.recipe, self.settings)
                with claim(self.out, resume=True, stream=bool(self.protocol)) as destination:
                    if self.protocol:
                        stream.run(plan, self.data, self.test, destination, self.protocol.model_dump())
                    else:
                        train.train(plan, self.data, self.test, destination)
        except deadline.OutOfTime:
            return None
        except Exception as error:  # whatever it is, such as a device out of memory, the other runs go on
            return " ".join(
                (str(error) if isinstance(error, TailwiseError) else f"{type(error).__name__}: {error}").split()
            )
        for path in () if self.keeps_model else (self.out, *self.out.glob(f"{PHASES}/")):
            folder.remove(path, keep={METRICS, HISTORY})
        return None


def fitting(runs: Sequence[Run]) -> int:
    """How many fill this machine: one for each core, which is also what feeds a GPU."""
    on_gpu = any(run.plan.machine.device.type != "cpu" for run in runs)
    return min(torch.get_num_threads(), _MOST_ON_A_GPU) if on_gpu else torch.get_num_threads()


def carry_out(
    runs: Sequence[Run], root: Path, earlier: Mapping[str, str], jobs: int, end: float, keep: Mapping[str, bool]
) -> dict[str, str]:
    """In order. Return the cause of each failure, by the run's name. `earlier` are those of other runs."""
    failures, ready = {}, []
    for run in runs:
        try:
            if run.levels_of and run.levels_of.name in earlier:
                raise TailwiseError("The run that it takes its levels from failed.")
            if not run.levels_of or is_finished(root / run.levels_of.name):
                what = run.data.data, run.data.test, root / run.name, run.recipe, run.settings(root), run.protocol
                ready.append((run, Job(*what, end, keep[run.name])))
        except TailwiseError as error:
            failures[run.name] = str(error)
    jobs = min(jobs, len(ready))
    for (run, _), cause in zip(ready, _together(ready, jobs) if jobs > 1 else _in_turn(ready), strict=True):
        if cause:
            failures[run.name] = cause
            log.warning(f"{run.label} failed: {cause}")
    return failures


def _in_turn(ready: Sequence[tuple[Run, Job]]) -> Iterator[str | None]:
    for number, (run, job) in enumerate(ready, 1):
        if time.time() < job.end:
            log.info(f"Run {number} of {len(ready)}: {run.label}")
        yield job()


def _together(ready: Sequence[tuple[Run, Job]], jobs: int) -> Iterator[str | None]:
    try:
        pickle.dumps(ready[0][1])
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise TailwiseError(f"This data cannot be sent to other processes ({error}). Pass --jobs 1.") from error
    log.info(f"Carrying out {len(ready)} runs, {jobs} at a time.")
    threads, before = max(1, torch.get_num_threads() // jobs), set(multiprocessing.active_children())
    with ProcessPoolExecutor(
        jobs, multiprocessing.get_context("spawn"), _prepare, (threads, log.getEffectiveLevel())
    ) as pool:
        futures = [pool.submit(_labelled, run.label, job) for run, job in ready]
        try:
            for future in futures:
                is_lost = isinstance(future.exception(), BrokenProcessPool)
                yield _DIED if is_lost else future.result()
        except BaseException:  # such as Ctrl-C; each run has its checkpoint
            for worker in set(multiprocessing.active_children()) - before:
                worker.terminate()
            raise


def _prepare(threads: int, level: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    tune_process()
    torch.set_num_threads(threads)
    log.setLevel(level)
    console.quiet = True  # several bars would overwrite each other


def _labelled(label: str, job: Job) -> str | None:
    log.handlers = [handler := logging.StreamHandler()]
    handler.setFormatter(logging.Formatter("%(run)s: %(message)s", defaults={"run": for_terminal(label)}))
    return job()
