"""report.html: one self-contained page for a model or a stream, made from saved records alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jinja2

from tailwise.common import files
from tailwise.common.errors import TailwiseError
from tailwise.metrics.scores import GROUPS, forecast, main_split
from tailwise.report import figures, schema
from tailwise.store.records import METRICS, REPORT, Damaged, Records

PAGES = jinja2.Environment(
    loader=jinja2.PackageLoader("tailwise.report", "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
PAGES.filters["percent"] = lambda value: "–" if value is None else f"{value:.1%}"
PAGES.filters["forecast"] = forecast
PAGES.filters["number"] = "{:,}".format


def write(folder: Path) -> Path:
    """Write the page of the model or the stream in `folder`, and return its path."""
    if not (folder / METRICS).is_file():
        raise TailwiseError(f"{folder} holds no finished run: it has no {METRICS}.")
    with drawing(folder):
        records = schema.check(Records.read(folder))
        template, values = ("stream.html", _stream) if "phases" in records.metrics else ("run.html", _run)
        template, values = ("tags.html", _tags) if schema.has_several_labels(records) else (template, values)
        return render(PAGES.get_template(template), folder, metrics=records.metrics, **values(records))


def render(template: jinja2.Template, folder: Path, **values: Any) -> Path:
    page = template.render(title=folder.resolve().name, groups=GROUPS, **values)
    files.write(folder / REPORT, page.encode(errors="backslashreplace"))
    return folder / REPORT


@contextmanager
def drawing(folder: Path) -> Iterator[None]:
    """Tell damaged records from faults of our own."""
    try:
        yield
    except Damaged as error:
        raise TailwiseError(f"The records in {folder} are damaged: {error}.") from error
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, jinja2.TemplateError) as error:
        raise TailwiseError(
            f"A fault in tailwise kept it from drawing the report ({error!r}). All else in {folder} is saved."
        ) from error


def _run(records: Records) -> dict[str, Any]:
    split, counts = main_split(records.metrics), records.metrics["class_counts"]
    scores = records.metrics[split] if split else None
    rows = [
        {"name": name, "count": count, "support": 0, "recall": None, "precision": None}
        | (scores["classes"][name] if scores else {})
        for name, count in sorted(counts.items(), key=lambda entry: -entry[1])
    ]
    has_levels = records.history and records.history[-1]["levels"] is not None
    return {
        "split": split,
        "scores": scores,
        "rows": rows,
        "mistakes": records.mistakes,
        "doubts": records.doubts,
        "trust_figure": (curves := records.metrics.get("curves")) and figures.trust(curves),
        "recall_figure": len(rows) > figures.MOST_NAMES and figures.recall_by_size(rows),
        "curves": records.history and figures.learning_curves(records.history),
        "level_map": has_levels and figures.level_map(records.history, counts),
    }


def _tags(records: Records) -> dict[str, Any]:
    split = main_split(records.metrics) or "validation"
    rows = sorted(records.metrics[split]["classes"].items(), key=lambda entry: -entry[1]["training_count"])
    return {
        "split": split,
        "scores": records.metrics[split],
        "rows": rows,
        "mistakes": records.mistakes,
        "doubts": records.doubts,
    }


def _stream(records: Records) -> dict[str, Any]:
    phases = records.metrics["phases"]
    rows = [
        {
            "name": name,
            "count": records.metrics["class_counts"][name],
            "phase": number,
            "on_arrival": phase["class_accuracy"][name],
            "recall": phases[-1]["class_accuracy"][name],
            "forgotten": records.metrics["class_forgetting"].get(name),
        }
        for number, phase in enumerate(phases, 1)
        for name in phase["classes"]
    ]
    return {"rows": sorted(rows, key=lambda row: -(row["forgotten"] or 0)), "phase_figure": figures.phases(phases)}
