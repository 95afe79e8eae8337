"""Tables of results across folds and shots."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from tabulate import tabulate

from mmfewshot_ext.evaluation.comparison import Difference, paired_difference
from mmfewshot_ext.io.files import read_json, write_text
from mmfewshot_ext.io.tables import write_table

from .latex import CHOSEN, DIFFERENCE, latex_table

RESULTS, RECORDS, EPISODES = "results.json", "records.json", "episodes.json"


@dataclass(frozen=True)
class Cell:
    """The finished test of one config, at one number of shots, on one fold if it has folds.

    ``seed`` is that of its training, or ``None`` for a model that is not trained.
    """

    config: str
    shots: int
    fold: int | None
    seed: int | None
    folder: Path


def write_tables(cells: Sequence[Cell], out_dir: Path) -> str:
    """Write ``table.md``, ``table.csv`` and ``table.tex``, and return the first.

    A row is the mean over folds and seeds. Its difference is against the first row above it that
    was tested on the same episodes.
    """
    groups: dict[tuple[int, str], dict[int | None, list[Cell]]] = {}
    for cell in sorted(cells, key=lambda cell: cell.shots):
        groups.setdefault((cell.shots, cell.config), {}).setdefault(cell.seed, []).append(cell)
    rows = []
    baselines: dict[tuple, list[list[Cell]]] = {}
    for (shots, config), by_seed in groups.items():
        runs = list(by_seed.values())
        row = {"Config": config, "Dataset": read_json(runs[0][0].folder / RESULTS)["dataset"]}
        row |= {"Shots": shots, **_mean_scores(runs)}
        episodes = (row["Dataset"], *((cell.folder / EPISODES).read_bytes() for cell in runs[0]))
        baseline = baselines.setdefault(episodes, runs)
        if baseline is not runs:
            row[DIFFERENCE] = _difference(baseline, runs)
            row["Against"] = baseline[0][0].config
        results = [read_json(cell.folder / RESULTS) for run in runs for cell in run]
        if chosen := {result.get("chosen_on_test_classes") for result in results} - {None, False}:
            row[CHOSEN] = "yes" if True in chosen else "perhaps"
        rows.append(row)

    headers = list(dict.fromkeys(key for row in rows for key in row))
    body = [[_shown(row.get(header, "")) for header in headers] for row in rows]
    markdown = tabulate(body, headers, "github", disable_numparse=True)
    texts = [
        {**row, DIFFERENCE: str(row[DIFFERENCE])} if DIFFERENCE in row else row for row in rows
    ]
    write_table(out_dir / "table.csv", headers, [dict.fromkeys(headers, "") | row for row in texts])
    write_text(out_dir / "table.md", markdown + "\n")
    write_text(out_dir / "table.tex", latex_table(headers, rows))
    return markdown


def _difference(*sides: list[list[Cell]]) -> Difference:
    """Two trainings of one config can differ by more than two configs do. So an interval that
    leaves out the luck of training would mislead, and none is given."""
    records = (
        [[read_json(cell.folder / RECORDS) for cell in run] for run in side] for side in sides
    )
    difference, low, high = paired_difference(*records)
    if any(len(side) == 1 and side[0][0].seed is not None for side in sides):
        return Difference(difference, None)
    return Difference(difference, (low, high))


def _mean_scores(runs: list[list[Cell]]) -> dict[str, Any]:
    each = [_scores(run) for run in runs]
    row = {
        key: round(mean(scores[key] for scores in each), 2) if isinstance(value, float) else value
        for key, value in each[0].items()
    }
    if len(runs) > 1:
        main = [scores.get("mIoU", scores.get("Accuracy", 0)) for scores in each]
        row.pop("95 % interval", None)  # which is that of one trained model
        row |= {"Seeds": len(runs), "Deviation between seeds": round(stdev(main), 2)}
    return row


def _scores(run: Sequence[Cell]) -> dict[str, Any]:
    results = [read_json(cell.folder / RESULTS) for cell in run]
    if "accuracy" in results[0]:
        (result,) = results
        return {
            "Ways": result["num_ways"],
            "Transductive": "yes" if result["transductive"] else "no",
            "Accuracy": result["accuracy"],
            "95 % interval": result.get("accuracy_ci95", float("nan")),
        }
    folds = zip(run, results, strict=True)
    row = {f"Fold {cell.fold}": r["mIoU"] for cell, r in folds if cell.fold is not None}
    for key in ("mIoU", "FB-IoU", "mIoU_novel", "mIoU_base", "mIoU_all", "mIoU_wrong_support"):
        if key in results[0]:
            row[key] = mean(result[key] for result in results)
    return row


def _shown(value: object) -> str:
    """A cell in Markdown, where a user's names stay text."""
    if isinstance(value, float):
        return f"{value:.2f}"
    text = " ".join(str(value).split())
    return re.sub(r"[\\|*`<\[$&~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
