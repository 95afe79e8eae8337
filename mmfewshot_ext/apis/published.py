"""Rows of the papers' tables, to stand beside measured ones."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from mmengine.logging import print_log

SOURCE = "Source"  # a column that only published rows fill
SHOTS = (1, 5)  # of each list of scores in the file


def published_rows(measured: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """The published rows for each dataset, number of shots and number of ways that was measured."""
    tables = yaml.safe_load(Path(__file__).with_suffix(".yml").read_bytes())
    tasks = dict.fromkeys((row["Dataset"], row["Shots"], row.get("Ways")) for row in measured)
    rows = []
    for dataset, shots, ways in tasks:
        found = [
            row
            for table in tables
            if (table["dataset"], table.get("ways")) == (dataset, ways)
            for row in _rows_of(table)
            if row["Shots"] == shots
        ]
        if not found:
            task = f"{ways}-way {shots}-shot" if ways else f"{shots}-shot"
            print_log(
                f"There are no published rows for {task} {dataset}", "current", logging.WARNING
            )
        rows += found
    return rows


def _rows_of(table: Mapping[str, Any]) -> list[dict[str, Any]]:
    rows = []
    for method, scores in table["scores"].items():
        for shots, score in zip(SHOTS, scores, strict=True):
            if score is None:
                continue
            row = {"Config": f"{method} (published)", "Dataset": table["dataset"], "Shots": shots}
            if "ways" in table:
                row |= {"Ways": table["ways"], "Accuracy": score}
            else:
                row["mIoU"] = score
            rows.append(row | {SOURCE: table["source"]})
    return rows
