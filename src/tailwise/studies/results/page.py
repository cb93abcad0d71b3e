"""One page for all the studies that share a folder."""

from pathlib import Path

from tailwise import report
from tailwise.studies import records, results


def holds_studies(folder: Path) -> bool:
    return (folder / records.STUDY).is_file() or bool(records.folders(folder))


def write(folder: Path) -> Path:
    """Write each study's tables and plots, and the page, whose path is returned."""
    if (folder / records.STUDY).is_file():
        folder = folder.resolve().parent
    template = report.PAGES.from_string(Path(__file__).with_name("studies.html").read_text(encoding="utf-8"))
    with report.drawing(folder):
        return report.render(template, folder, studies=[results.write(study) for study in records.folders(folder)])
