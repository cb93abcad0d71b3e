"""Carrying out a study: the runs that are missing, then its tables and plots."""

import base64
import io
import math
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pydantic import Field

from tailwise.common import files, progress, ranks
from tailwise.common.errors import TailwiseError, some
from tailwise.common.progress import log
from tailwise.data.images import ranges
from tailwise.data.images.decode import decode
from tailwise.data.readers import read_whole
from tailwise.settings import Framing, Options, Reading, Runtime, Settings
from tailwise.store.destination import check_folder
from tailwise.store.records import as_json
from tailwise.studies import definition, estimate, records, runs
from tailwise.studies import jobs as running
from tailwise.studies.definition import MAX_RUNS, Definition, Place
from tailwise.studies.records import RUNS, STUDY, CellRecord, StudyRecord, is_finished
from tailwise.studies.results import check_outputs, page, results
from tailwise.studies.runs import Run


class _Extent(Options):
    seeds: int = Field(ge=1)
    scale: float = Field(gt=0)
    jobs: int | None = Field(ge=0, le=256)
    hours: float | None = Field(gt=0)


def study(
    name: str | os.PathLike[str],
    data: Any,
    out: str | os.PathLike[str],
    *,
    test: Any = None,
    seeds: int = 1,
    scale: float = 1,
    only: str | Sequence[str] = (),
    dry_run: bool = False,
    jobs: int | None = None,
    hours: float | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Run a shipped study or a TOML file on `data`. Runs that `out` holds already are reused or resumed.

    `jobs` runs go at a time, each in its own process; 0 fills the machine. After `hours`, all stop at a checkpoint.
    `settings` beat the study's own. The result has the study's "folder", its "results" as in tables.csv, and the
    names of the runs that are "unfinished".
    With `dry_run` it has only "runs": each one's "name", "folder" and estimated "seconds", 0 if it is finished.

    >>> options = {"test": "test-photos", "image_size": 8, "dry_run": True}
    >>> len(tailwise.study("curriculum-claim", "photos", "studies", **options)["runs"])
    3
    """
    ranks.join()
    extent, grid = _Extent.parse({"seeds": seeds, "scale": scale, "jobs": jobs, "hours": hours}), definition.read(name)
    end = time.time() + 3600 * (extent.hours or math.inf)
    if len(grid.cells) * extent.seeds > MAX_RUNS:
        raise TailwiseError(f"That makes {len(grid.cells) * extent.seeds:,} runs; the limit is {MAX_RUNS:,}.")
    root, images = _claim(out), runs.Data(data, test)
    with ranks.in_turn(), ranks.apart():
        by_cell = runs.of_study(grid, images, extent.seeds, extent.scale, settings)
        record = _record(grid, by_cell, images, extent, settings)
        wanted = runs.selected(by_cell, [only] if isinstance(only, str) else only)
    finished = ranks.gathered({run.name for run in wanted if is_finished(root / RUNS / run.name)})[0]
    missing = [run for run in wanted if run.name not in finished]
    with ranks.in_turn(), ranks.apart():
        work = _checked_work(missing)
        seconds = dict(zip(work, estimate.seconds(missing), strict=True)) if dry_run else {}
    if dry_run:
        listed = [(run.label, root / RUNS / run.name, seconds.get(run.name, 0)) for run in wanted]
        return {"runs": [dict(zip(("name", "folder", "seconds"), row, strict=True)) for row in listed]}

    folder = root / (grid.name if extent.scale == 1 else f"{grid.name}-x{extent.scale:g}")
    ranks.once(files.write, folder / STUDY, as_json(record.model_dump(mode="json")))
    if finished:
        log.info(f"{len(finished)} of {len(wanted)} runs are finished already.")
    together = grid.jobs if extent.jobs is None else extent.jobs
    together = together or (1 if ranks.count() > 1 else running.fitting(missing))
    keep = {run.name: grid.keep_models for run in missing}
    keep |= {run.levels_of.name: True for cell in by_cell.values() for run in cell if run.levels_of}
    for needs_levels in (False, True):
        share = _share([run for run in missing if bool(run.levels_of) == needs_levels], work)
        with ranks.apart():
            failures = running.carry_out(share, root / RUNS, record.failures, together, end, keep)
        record.failures |= {name: cause for part in ranks.gathered(failures) for name, cause in part.items()}
    ranks.once(files.write, folder / STUDY, as_json(record.model_dump(mode="json")))
    ranks.once(page.write, root)
    if failed := [f"{run.label} ({record.failures[run.name]})" for run in missing if run.name in record.failures]:
        raise TailwiseError(f"{len(failed)} of {len(wanted)} runs failed, and {folder} has the rest: {some(failed, 3)}")
    if unfinished := [run.label for run in missing if not is_finished(root / RUNS / run.name)]:
        log.info(
            f"The time is up, with {len(unfinished)} of {len(wanted)} runs unfinished. To go on, repeat the command."
        )
    return {"folder": folder, "results": results(folder), "unfinished": unfinished}


def _claim(out: str | os.PathLike[str]) -> Path:
    """Studies share a folder, and only each run has one writer."""
    check_folder(root := Path(out).expanduser())
    if not records.folders(root) and {path.name for path in root.glob("[!.]*")} - {RUNS}:
        raise TailwiseError(f"{root} is not empty and holds no study. Choose another folder.")
    return root


def _checked_work(missing: Sequence[Run]) -> dict[str, float]:
    """Each run's work, by its name. Whatever can be refused before training is refused here."""
    work, backbones = {}, set()
    for run in missing:
        with runs.blaming(run.label), progress.hushed():
            work[run.name] = estimate.work(run)
            if (needed := (run.plan.settings.backbone, run.plan.learner.method.needs)) not in backbones:
                backbones.add(needed)
                run.plan.with_backbone()
    return work


def _share(missing: Sequence[Run], work: Mapping[str, float]) -> list[Run]:
    """This rank's runs. The longest is dealt first, and always to the rank that has least to do."""
    loads, own = [0.0] * ranks.count(), set()
    for run in sorted(missing, key=lambda run: -work[run.name]):
        idlest = loads.index(min(loads))
        loads[idlest] += work[run.name]
        if idlest == ranks.rank():
            own.add(run.name)
    return [run for run in missing if run.name in own]


def _record(
    grid: Definition, by_cell: Mapping[Place, list[Run]], data: runs.Data, extent: _Extent, settings: Mapping[str, Any]
) -> StudyRecord:
    kinds = {cell[0].protocol is not None for cell in by_cell.values()}
    published = {measure for cell in grid.cells.values() for measure in cell.published}
    tables, plots = check_outputs(grid.tables, grid.plots, published, singles=kinds != {True}, streams=True in kinds)
    cells = [
        CellRecord(
            row=row,
            column=column,
            runs=[run.name for run in by_cell[row, column]],
            versus=cell.versus,
            published=cell.published,
        )
        for (row, column), cell in grid.cells.items()
    ]
    unstated = {*Runtime.model_fields, "images"}
    return StudyRecord(
        title=grid.title,
        about=grid.about,
        data=_short(data.data) if isinstance(data.data, str | os.PathLike) else "images in memory",
        seeds=extent.seeds,
        scale=extent.scale,
        overrides={name: _short(value) for name, value in settings.items() if name not in unstated},
        tables=tables,
        plots=plots,
        source=grid.source,
        cells=cells,
        sample=_sample(data, by_cell, settings) if "operations" in plots else "",
    )


def _short(value: object) -> str:
    """A record names no folder of the machine that made it."""
    return Path(str(value)).name if Path(str(value)).is_absolute() else str(value)


def _sample(data: runs.Data, by_cell: Mapping[Place, list[Run]], settings: Mapping[str, Any]) -> str:
    """The first readable image, at the size that the settings give."""
    given = next(iter(by_cell.values()))[0].plan.settings if by_cell else Settings.parse(settings)
    listing = next(iter(read_whole(data.data, data.test, given.part(Reading)).values()))
    first = listing.select(np.arange(min(16, len(listing))))
    pixels = decode(first, ranges.fitted(given.part(Framing), first))[0].values()[0]
    Image.fromarray(pixels).save(file := io.BytesIO(), "png")
    return base64.b64encode(file.getvalue()).decode()
