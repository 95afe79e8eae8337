"""Tables of results across folds and shots."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Any

from tabulate import tabulate

from mmfewshot_ext.evaluation.comparison import paired_difference
from mmfewshot_ext.io.files import read_json, write_text
from mmfewshot_ext.io.tables import write_table

RESULTS, RECORDS, EPISODES = "results.json", "records.json", "episodes.json"


@dataclass(frozen=True)
class Cell:
    """The finished test of one config, at one number of shots, on one fold if it has folds."""

    config: str
    shots: int
    fold: int | None
    folder: Path


def write_tables(cells: Sequence[Cell], out_dir: Path) -> str:
    """Write ``table.md``, ``table.csv`` and ``table.tex``, and return the first.

    A row's difference is against the first row above it that was tested on the same episodes.
    """
    groups: dict[tuple[int, str], list[Cell]] = {}
    for cell in sorted(cells, key=lambda cell: cell.shots):
        groups.setdefault((cell.shots, cell.config), []).append(cell)
    rows = []
    baselines: dict[tuple, list[Cell]] = {}
    for group in groups.values():
        results = [read_json(cell.folder / RESULTS) for cell in group]
        row = {"Config": group[0].config, "Dataset": results[0]["dataset"], "Shots": group[0].shots}
        row |= _scores(group, results)
        episodes = (row["Dataset"], *((cell.folder / EPISODES).read_bytes() for cell in group))
        baseline = baselines.setdefault(episodes, group)
        if baseline is not group:
            records = ([read_json(c.folder / RECORDS) for c in side] for side in (baseline, group))
            row["Difference (95 % interval)"] = "{:+.2f} ({:+.2f} to {:+.2f})".format(
                *paired_difference(*records)
            )
            row["Against"] = baseline[0].config
        rows.append(row)

    headers = list(dict.fromkeys(key for row in rows for key in row))
    body = [[_shown(row.get(header, "")) for header in headers] for row in rows]
    markdown = tabulate(body, headers, "github", disable_numparse=True)
    write_table(out_dir / "table.csv", headers, [dict.fromkeys(headers, "") | row for row in rows])
    write_text(out_dir / "table.md", markdown + "\n")
    latex = tabulate(body, headers, "latex_booktabs", disable_numparse=True)
    write_text(out_dir / "table.tex", latex + "\n")
    return markdown


def _scores(group: Sequence[Cell], results: Sequence[dict]) -> dict[str, Any]:
    if "accuracy" in results[0]:
        (result,) = results
        return {
            "Ways": result["num_ways"],
            "Transductive": "yes" if result["transductive"] else "no",
            "Accuracy": round(result["accuracy"], 2),
            "95 % interval": round(result.get("accuracy_ci95", float("nan")), 2),
        }
    folds = zip(group, results, strict=True)
    row = {f"Fold {cell.fold}": round(r["mIoU"], 2) for cell, r in folds if cell.fold is not None}
    for key in ("mIoU", "FB-IoU", "mIoU_novel", "mIoU_base", "mIoU_all"):
        if key in results[0]:
            row[key] = round(mean(result[key] for result in results), 2)
    return row


def _shown(value: object) -> str:
    return f"{value:.2f}" if isinstance(value, float) else str(value)
