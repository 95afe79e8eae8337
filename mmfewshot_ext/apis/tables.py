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

from .domain_table import COLUMNS, MODEL, by_domain, crosses_domains
from .latex import CHOSEN, DIFFERENCE, latex_table
from .published import SOURCE, published_rows

RESULTS, RECORDS, EPISODES = "results.json", "records.json", "episodes.json"
DETAILS = "table_details"


@dataclass(frozen=True)
class Cell:
    """The finished test of one config, at one number of shots, on one fold if it has folds.

    ``seed`` is that of its training, or ``None`` for a model that is not trained. ``model``
    is equal in cells that test the same model.
    """

    config: str
    shots: int
    fold: int | None
    seed: int | None
    folder: Path
    model: str


def write_tables(cells: Sequence[Cell], out_dir: Path, published: bool = False) -> str:
    """Write ``table.md``, ``table.csv`` and ``table.tex``, and return the first.

    For the cross-domain benchmark they have a column for each dataset, and the usual rows go to
    ``table_details``. ``published`` adds the papers' rows.
    """
    rows = _measured_rows(cells)
    if published:
        rows = sorted(rows + published_rows(rows), key=lambda row: row["Shots"])
    keys = dict.fromkeys(key for row in rows for key in row if key != MODEL)
    headers = sorted(keys, key=lambda header: header == SOURCE)
    if not crosses_domains(rows):
        for suffix in (".md", ".csv", ".tex"):  # they would belong to an earlier table
            (out_dir / DETAILS).with_suffix(suffix).unlink(missing_ok=True)
        return _write(out_dir / "table", headers, rows)
    _write(out_dir / DETAILS, headers, rows)
    rows = by_domain(rows)
    headers = [header for header in COLUMNS if any(header in row for row in rows)]
    return _write(out_dir / "table", headers, rows)


def _measured_rows(cells: Sequence[Cell]) -> list[dict[str, Any]]:
    """A row is the mean over folds and seeds. Its difference is against the first row above it
    that was tested on the same episodes."""
    groups: dict[tuple[int, str], dict[int | None, list[Cell]]] = {}
    for cell in sorted(cells, key=lambda cell: cell.shots):
        groups.setdefault((cell.shots, cell.config), {}).setdefault(cell.seed, []).append(cell)
    rows = []
    baselines: dict[tuple, list[list[Cell]]] = {}
    for (shots, config), by_seed in groups.items():
        runs = list(by_seed.values())
        row = {"Config": config, "Dataset": read_json(runs[0][0].folder / RESULTS)["dataset"]}
        row |= {"Shots": shots, MODEL: runs[0][0].model, **_mean_scores(runs)}
        episodes = (row["Dataset"], *((cell.folder / EPISODES).read_bytes() for cell in runs[0]))
        baseline = baselines.setdefault(episodes, runs)
        if baseline is not runs:
            row[DIFFERENCE] = _difference(baseline, runs)
            row["Against"] = baseline[0][0].config
        results = [read_json(cell.folder / RESULTS) for run in runs for cell in run]
        if chosen := {result.get("chosen_on_test_classes") for result in results} - {None, False}:
            row[CHOSEN] = "yes" if True in chosen else "perhaps"
        rows.append(row)
    return rows


def _write(stem: Path, headers: list[str], rows: list[dict[str, Any]]) -> str:
    body = [[_shown(row.get(header, "")) for header in headers] for row in rows]
    markdown = tabulate(body, headers, "github", disable_numparse=True)
    texts = [
        {**row, DIFFERENCE: str(row[DIFFERENCE])} if DIFFERENCE in row else row for row in rows
    ]
    filled = [{header: row.get(header, "") for header in headers} for row in texts]
    write_table(stem.with_suffix(".csv"), headers, filled)
    write_text(stem.with_suffix(".md"), markdown + "\n")
    write_text(stem.with_suffix(".tex"), latex_table(headers, rows))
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
