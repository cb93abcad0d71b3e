"""Write the tables of claims in docs/results-papers.md from the records in results/: `python -m benchmarks.papers`."""

import json
import re
from pathlib import Path
from statistics import fmean

from tabulate import tabulate

from tailwise.studies import definition
from tailwise.studies.records import RUNS, STUDY, StudyRecord, is_finished

ROOT = Path(__file__).parents[1]
PAGE, RESULTS = ROOT / "docs" / "results-papers.md", ROOT / "results"
NEAR = 2.5  # points
# For each paper: the study and the row of each of its figures, and what we call it.
PAPERS = {
    "The curriculum: accuracy": [
        ("curriculum-claim", "alone", "Balanced Softmax"),
        ("curriculum-claim", "Cutout + curriculum", "Balanced Softmax + curriculum"),
        *(
            ("reproduction", row, row)
            for learner in ("CE", "LDAM-DRW", "RIDE")
            for row in (learner, f"{learner} + curriculum")
        ),
        ("reproduction", "CE + curriculum, no Cutout", "CE + curriculum, no Cutout"),
    ],
    "Gradient Reweighting: accuracy, or a stream's average": [
        ("reproduction", "Gradient Reweighting", "Gradient Reweighting, in one phase"),
        ("ordered-streams", "Gradient Reweighting", "Gradient Reweighting, 10 ordered tasks"),
        *(
            ("reproduction", row, row)
            for row in (f"{name}, 10 ordered tasks" for name in ("FOSTER", "PODNet-2stage", "WA"))
        ),
        ("reproduction", "WA, as in its paper", "WA as in its own paper, 10 ordered tasks"),
        ("reproduction", "Gradient Reweighting, 10 shuffled tasks", "Gradient Reweighting, 10 shuffled tasks"),
    ],
    "Later methods: accuracy": [
        ("reproduction", row, row) for row in ("ProCo", "BalPoE (1.36M parameters, 400 epochs)")
    ],
}
# Each claim is that the first figure is above the second.
CLAIMS = {
    **{
        f"The curriculum, with Cutout, improves {learner}": (f"{learner} + curriculum", learner)
        for learner in ("Balanced Softmax", "CE", "LDAM-DRW", "RIDE")
    },
    "The curriculum, without Cutout, improves CE": ("CE + curriculum, no Cutout", "CE"),
    **{
        f"Gradient Reweighting leads {rival}, in the ordered stream": (
            "Gradient Reweighting, 10 ordered tasks",
            f"{rival}, 10 ordered tasks",
        )
        for rival in ("FOSTER", "PODNet-2stage", "WA", "WA as in its own paper")
    },
}
_ALONE = {("ordered-streams", "Gradient Reweighting"): RESULTS / "cifar-incremental" / "gradient-reweighting"}


def records(study, row):
    """The metrics of each finished seed."""
    folders = [_ALONE[study, row]] if (study, row) in _ALONE else []
    if (folder := RESULTS / "cifar-lt" / study).joinpath(STUDY).exists():
        record = StudyRecord.read(folder)
        assert record.scale == 1, f"{folder} has short runs"
        folders = [folder.parent / RUNS / name for cell in record.cells if cell.row == row for name in cell.runs]
    return [json.loads((run / "metrics.json").read_bytes()) for run in folders if is_finished(run)]


def figures():
    """By name: our mean and the published figure in per cent, either of which may be None, and the records."""
    found = {}
    for study, row, name in (entry for entries in PAPERS.values() for entry in entries):
        cell = next(cell for (own, _), cell in definition.read(study).cells.items() if own == row)
        runs = records(study, row)
        scores = [100 * (run["average_accuracy"] if "phases" in run else run["test"]["accuracy"]) for run in runs]
        published = next((100 * value for value in cell.published.values()), None)
        found[name] = fmean(scores) if scores else None, published, runs
    return found


def verdict(ours, published):
    if ours is None or published is None:
        return "not run" if ours is None else "nothing to compare with"
    return "**matches**" if abs(ours - published) <= NEAR else f"**differs** by {ours - published:+.1f}"


def reproduced():
    """The methods with a figure that matches."""
    matches = [runs for ours, published, runs in figures().values() if verdict(ours, published) == "**matches**"]
    return {runs[0]["settings"]["method"] for runs in matches}


def tables():
    found, parts = figures(), []
    for title, entries in PAPERS.items():
        rows = [
            (
                name,
                "–" if ours is None else f"{ours:.2f}",
                len(runs),
                "–" if theirs is None else f"*{theirs:.2f}*",
                verdict(ours, theirs),
            )
            for _, _, name in entries
            for ours, theirs, runs in [found[name]]
        ]
        parts.append(tabulate(rows, [title, "Ours", "Seeds", "Published", "Verdict"], "github", disable_numparse=True))
    rows = []
    for claim, names in CLAIMS.items():
        first, second = (found[name][0] for name in names)
        if None in (first, second):
            rows.append((claim, "not tested"))
        else:
            lead = first - second
            word = "holds" if lead > 1 else "fails" if lead < -1 else "too close to tell"
            rows.append((claim, f"**{word}** ({lead:+.1f})"))
    return "\n\n".join([*parts, tabulate(rows, ["Claim", "Verdict"], "github")])


def page():
    marked = r"(?<=<!-- generated -->\n\n).*(?=\n\n<!-- end -->)"
    return re.sub(marked, lambda match: tables(), PAGE.read_text(encoding="utf-8"), flags=re.S)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
