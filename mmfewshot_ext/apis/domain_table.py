"""The table of the cross-domain benchmark: a row for each model, and a column for each dataset."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import mean
from typing import Any

from .latex import CHOSEN
from .published import SOURCE

DOMAINS = ("Deepglobe", "ISIC 2018 (3 classes)", "ISIC 2018 (1 class)", "Chest X-ray", "FSS-1000")
MEANS = {
    "Mean": ("Deepglobe", "ISIC 2018 (3 classes)", "Chest X-ray", "FSS-1000"),
    "Mean (ISIC as 1 class)": ("Deepglobe", "ISIC 2018 (1 class)", "Chest X-ray", "FSS-1000"),
}
MODEL = "Model"  # is equal in rows that test one model, and is not shown
COLUMNS = ("Config", "Shots", *DOMAINS, *MEANS, "Seeds", CHOSEN, SOURCE)

Row = Mapping[str, Any]


def crosses_domains(rows: Sequence[Row]) -> bool:
    """Whether the rows are on several of the benchmark's datasets, and on no other."""
    datasets = {row["Dataset"] for row in rows}
    return len(datasets) > 1 and datasets <= set(DOMAINS)


def by_domain(rows: Sequence[Row]) -> list[dict[str, Any]]:
    """Join the rows of each model. A second test of it on one dataset starts another row."""
    groups: dict[tuple, list[Row]] = {}
    tests: Counter[tuple] = Counter()
    for row in rows:
        model = row["Shots"], row.get(MODEL, row["Config"])
        tests[model, row["Dataset"]] += 1
        groups.setdefault((model, tests[model, row["Dataset"]]), []).append(row)
    return [_joined(group) for group in groups.values()]


def _joined(rows: Sequence[Row]) -> dict[str, Any]:
    joined = {key: row[key] for row in rows for key in COLUMNS if key in row}
    joined["Config"] = _shared_name([row["Config"] for row in rows])
    joined |= {row["Dataset"]: row["mIoU"] for row in rows}
    for header, datasets in MEANS.items():
        if all(dataset in joined for dataset in datasets):
            joined[header] = round(mean(joined[dataset] for dataset in datasets), 2)
    return joined


def _shared_name(names: Sequence[str]) -> str:
    """How the configs' names begin, such as ``dbam_r50_pascal-5i`` before ``-to-isic``."""
    if len(set(names)) == 1:
        return names[0]
    words = re.split("(?=[-_])", names[0])
    while words and not all(re.match(f"{re.escape(''.join(words))}[-_]", name) for name in names):
        words.pop()
    return "".join(words).removesuffix("-to") or names[0]
