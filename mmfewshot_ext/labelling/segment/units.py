"""What the summary says of the units that a folder's results are measured in."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from mmfewshot_ext.errors import some_of

from .measures import Ruler


def given_sides(ruler: Ruler) -> float | list[float] | None:
    """The option ``pixel_size``, as the summary has it."""
    size = ruler.given_size
    if size is None:
        return None
    return size.width if size.width == size.height else [size.width, size.height]


def changes_of_unit(summary: Mapping[str, Any], ruler: Ruler) -> list[str]:
    """A sentence if the option differs from that in an earlier run's summary."""
    now = given_sides(ruler)
    before = summary.get("pixel_size", now)
    if before == now:
        return []
    old, new = (
        "--pixel-size " + " ".join(f"{side:g}" for side in np.ravel(size))
        if size
        else "pixels, or what each file states"
        for size in (before, now)
    )
    return [f"The unit of all rows in the tables has changed from {old} to {new}"]


def notes_on_units(rulers: Mapping[str, Ruler]) -> list[str]:
    """Sentences on the files, each with its ruler, whose own size of a pixel is not used."""
    files: dict[str, list[str]] = {}
    for file, ruler in rulers.items():
        stated, given = ruler.stated_size, ruler.given_size
        if stated and stated.why_in_pixels:
            if not given:
                files.setdefault(f"Measured in pixels, since {stated.why_in_pixels}", []).append(
                    file
                )
        elif stated and given and not np.allclose(given[:2], stated[:2], rtol=1e-3, atol=0):
            size = f"{file} ({stated.width:g} by {stated.height:g} {stated.unit})"
            files.setdefault("--pixel-size overrides another size in", []).append(size)
    lines = [f"{text}: {some_of(names, 3)}" for text, names in files.items()]
    units = sorted({ruler.pixel.unit for ruler in rulers.values() if ruler.min_area})
    if len(units) > 1:
        lines.append(f"--min-area is in each image's own unit, and those differ: {some_of(units)}")
    return lines


def total_of(areas: Iterable[float]) -> float:
    """A sum without the noise of rounding. Pixels stay a whole number."""
    total = sum(areas)
    return total if isinstance(total, int) else float(f"{total:.12g}")
