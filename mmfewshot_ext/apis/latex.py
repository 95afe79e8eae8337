"""A table of results for a paper. It needs the package booktabs."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from mmfewshot_ext.evaluation.comparison import Difference

from .published import SOURCE

CHOSEN = "Chosen on test classes"
DIFFERENCE = "Difference (95 % interval)"
# A column that has one value in all rows becomes one of these notes.
NOTES = {
    "Dataset": "Dataset: {}.",
    "Ways": "Ways: {}.",
    "Transductive": "Transductive: {}.",
    "Seeds": "Means over {} trainings.",
    "Against": r"$\Delta$ is the difference from {}, on the same episodes.",
}
HEADERS = {
    "Config": "Model",
    "Accuracy": "Acc.",
    "95 % interval": r"$\pm$",
    "Deviation between seeds": "SD",
    "mIoU_novel": "Novel",
    "mIoU_base": "Base",
    "mIoU_all": "All",
    "mIoU_wrong_support": "Wrong",
}
EXPLANATIONS = {
    "95 % interval": r"$\pm$ is half the width of the 95\,\% interval over episodes.",
    "Deviation between seeds": "SD is the standard deviation between trainings.",
    "mIoU_novel": "Novel, Base and All are the mIoU over those classes.",
    "mIoU_wrong_support": "Wrong is the mIoU with a support of the wrong class.",
}
MARKS = {
    "yes": (r"$^\dagger$", "The checkpoint was chosen on the test classes."),
    "perhaps": (r"$^\ddagger$", "The checkpoint was chosen on classes that it does not record."),
}
ESCAPES = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{char: f"{{{char}}}" for char in "[*"},  # which `\\` would take for its own argument
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}

Row = Mapping[str, Any]


def latex_table(headers: Sequence[str], rows: Sequence[Row]) -> str:
    """A ``tabular`` that holds only names and numbers, and under it the notes."""
    short = short_names([row["Config"] for row in rows if SOURCE not in row])
    columns: dict[str, list[str]] = {}
    alignment, notes = "", []
    for header in headers:
        values = [row.get(header) for row in rows]
        if header in ("Config", "Against"):
            values = [short.get(str(value), value) for value in values]
        given = [value for value in values if value is not None]
        is_whole = len(given) == len(rows) or header == "Against"
        if header in NOTES and is_whole and len(set(given)) == 1:
            notes.append(NOTES[header].format(escape(str(given[0]))))
        elif header == DIFFERENCE:
            added = _difference_columns(values)
            columns |= added
            alignment += "r" * len(added)
            if any(value.interval is None for value in given):
                notes.append("A difference has no interval where a model was trained only once.")
        elif header == SOURCE:
            notes.append(f"Published rows are from: {escape('; '.join(dict.fromkeys(given)))}.")
        elif header != CHOSEN:
            columns[HEADERS.get(header) or escape(header)] = [_cell(value) for value in values]
            alignment += "l" if isinstance(given[0], str) else "r"
        if header in EXPLANATIONS:
            notes.append(EXPLANATIONS[header])
    for place, row in enumerate(rows):
        if CHOSEN in row:
            columns["Model"][place] += MARKS[row[CHOSEN]][0]
    for answer, (mark, note) in MARKS.items():
        if any(row.get(CHOSEN) == answer for row in rows):
            notes.append(mark + note)
    if any(name != each for name, each in short.items()):
        notes.append(f"Configs: {', '.join(map(escape, short))}.")

    header_line, *body = _aligned_lines(columns, alignment)
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", header_line]
    for place, line in enumerate(body):
        if place == 0 or rows[place]["Shots"] != rows[place - 1]["Shots"]:
            lines.append(r"\midrule")
        lines.append(line)
    lines += [r"\bottomrule", r"\end{tabular}"]
    if notes:
        lines += [r"\par\smallskip", r"{\footnotesize", *notes, r"\par}"]
    return "\n".join(lines) + "\n"


def short_names(names: Sequence[str]) -> dict[str, str]:
    """Each config's name without the last parts that they all have, such as ``_r50_pascal-5i``."""
    parts = [name.split("_") for name in names]
    while all(len(each) > 1 and each[-1] == parts[0][-1] for each in parts):
        parts = [each[:-1] for each in parts]
    return {name: "_".join(each) for name, each in zip(names, parts, strict=True)}


def escape(text: str) -> str:
    escaped = "".join(ESCAPES.get(char, char) for char in " ".join(text.split()))
    return re.sub("-(?=-)", "-{}", escaped)  # two hyphens would become a dash


def _cell(value: object) -> str:
    if value is None:
        return ""
    return f"{value:.2f}" if isinstance(value, float) else escape(str(value))


def _difference_columns(differences: Sequence[Difference | None]) -> dict[str, list[str]]:
    columns = {r"$\Delta$": [f"${each.value:+.2f}$" if each else "" for each in differences]}
    intervals = [each.interval if each else None for each in differences]
    if any(intervals):
        cells = [f"$[{ends[0]:+.2f}, {ends[1]:+.2f}]$" if ends else "" for ends in intervals]
        columns[r"95\,\% CI"] = cells
    return columns


def _aligned_lines(columns: Mapping[str, list[str]], alignment: str) -> list[str]:
    """The header and the rows, padded so that the source can be read too."""
    padded = []
    for (header, cells), side in zip(columns.items(), alignment, strict=True):
        width = max(len(text) for text in (header, *cells))
        pad = str.ljust if side == "l" else str.rjust
        padded.append([pad(text, width) for text in (header, *cells)])
    return [" & ".join(cells) + r" \\" for cells in zip(*padded, strict=True)]
