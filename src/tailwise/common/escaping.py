"""Users' text, written so that a terminal, a spreadsheet, Markdown or LaTeX shows it and does nothing else."""

import re

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$", "–": "--"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
_LATEX |= {letter: "\\" + letter for letter in "&%$#_{}"}


def for_terminal(text: str, keep: str = "") -> str:
    """Control characters, but for those in `keep`, would move the cursor or worse. They are spelt out."""
    return re.sub(
        r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]",
        lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1],
        text,
    )


def for_spreadsheet(cell: str | None) -> str:
    """A spreadsheet would run a cell that starts like a formula, unless an apostrophe comes first."""
    cell = (cell or "").encode(errors="backslashreplace").decode()  # a file name need not be valid Unicode
    is_formula = re.match(r"\s*[=+\-@]", cell) and not re.fullmatch(r"[+-]?\d+(\.\d+)?", cell)
    return f"'{cell}" if is_formula else cell


def for_workbook(cell: str) -> str:
    """XML has no place for most control characters, or for a file name that is not valid Unicode."""
    return for_terminal(cell.encode(errors="backslashreplace").decode(), keep="\t\n")


def for_markdown(text: str) -> str:
    """Within one line. An underscore inside a word means nothing to Markdown."""
    return re.sub(r"[\\`*\[\]<>|&~$#]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))


def for_latex(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(_LATEX))
