"""Scores in words that someone who does not know the measures can act on."""

from collections.abc import Mapping
from typing import Any

from mmfewshot_ext.errors import counted, some_of

from .measures import GIVEN_UNIT

GOOD, FAIR = 75, 50
"""The least IoU that is called good, and fair. A lower one is poor."""

GOOD_COUNT, FAIR_COUNT = 10, 25
"""The largest mean error of an image's count, in percent, that is called good, and fair."""

_GRADES = ("poor", "fair", "good")
_MOST_NAMED = 3
_WIDE_RANGE = 20  # points between the best example and the worst
_SCALE = "100 is a perfect overlap, and 0 is none"


def grade(iou: float) -> str:
    """An IoU as "good", "fair" or "poor", judged as it is printed."""
    return "good" if round(iou) >= GOOD else "fair" if round(iou) >= FAIR else "poor"


def count_grade(objects: Mapping[str, Any]) -> str:
    """How well objects are counted. Mistakes that cancel do not make a count good."""
    error = round(objects["count_error"])
    by_error = "good" if error <= GOOD_COUNT else "fair" if error <= FAIR_COUNT else "poor"
    return min(by_error, grade(objects["F1"]), key=_GRADES.index)


def class_grade(score: Mapping[str, Any]) -> str:
    """The worse of a class's grades for its pixels and, if those are known, its objects."""
    grades = [grade(score["IoU"])]
    if "objects" in score:
        grades.append(count_grade(score["objects"]))
    return min(grades, key=_GRADES.index)


def worst_grade(score: Mapping[str, Any] | None) -> str:
    """The grade of a score's worst class, or "unknown" if there is nothing to judge by."""
    if not score or not score["classes"]:
        return "unknown"
    worst = min(map(class_grade, score["classes"].values()), key=_GRADES.index)
    return "unknown" if _is_of_strokes(score) and worst != "poor" else worst


def check_lines(check: Mapping[str, Any] | None) -> list[str]:
    """The self-check in sentences. Those about one class are indented."""
    if check is None:
        return []
    if check["mIoU"] is None:
        return [
            "Self-check: cannot check a class from one example. Label a second image, and each "
            "will be predicted from the other."
        ]
    lines = [
        f"Self-check: mIoU {check['mIoU']:.0f}, with each of the {check['images']} examples "
        f"predicted from the others ({_SCALE}).",
        *_class_lines(check),
        *(f"  {name}: cannot check, as only one example shows it." for name in check["unchecked"]),
    ]
    if _is_of_strokes(check):
        lines.append(
            f"Only {check['marked']:.1%} of the examples' pixels are marked, so the check cannot "
            "judge outlines or areas. Look at the overlays, or give a few full masks as --truth."
        )
    scores = [row["mIoU"] for row in check["examples"] if row["mIoU"] is not None]
    if max(scores) - min(scores) >= _WIDE_RANGE:
        lines.append(
            f"The examples score from {min(scores):.0f} to {max(scores):.0f}, so expect your "
            "other images to vary as well."
        )
    if poor := _poor_classes(check):
        lines.append(
            f"The result is poor for {poor}: do not rely on those masks or their measurements. "
            "Label more images, and mark every such object in each."
        )
    names = [*check["classes"], *check["unchecked"]]
    if len(names) > 1 and all(map(str.isdecimal, names)) and (poor or check["unchecked"]):
        lines.append("If each value of the masks is one object, and not a class, add --instances.")
    odd = sorted((row for row in check["examples"] if row["disagrees"]), key=lambda r: r["mIoU"])
    lines += [
        f"{row['file']} disagrees with the other examples about {some_of(row['disagrees'])}. "
        "Check its mask. If that is right, label more images that look like it."
        for row in odd[:_MOST_NAMED]
    ]
    if rest := odd[_MOST_NAMED:]:
        lines.append(f"These disagree too: {some_of((row['file'] for row in rest), 3)}.")
    return lines


def truth_lines(truth: Mapping[str, Any] | None) -> list[str]:
    """The score against known masks in sentences. Those about one class are indented."""
    if truth is None:
        return []
    images = counted(truth["images"], "image")
    if truth["mIoU"] is None:
        first = f"Against the truth: no score, as nothing is marked or found in {images}."
    else:
        first = f"Against the truth: mIoU {truth['mIoU']:.1f} over {images} ({_SCALE})."
    return [first, *_class_lines(truth), *truth["notes"]]


def total_lines(summary: Mapping[str, Any]) -> list[str]:
    """What was found in all the images, and which of them the examples cover least."""
    lines = [
        f"  {name}: {counted(each['count'], 'object')} in {counted(each['images'], 'image')}, "
        f"covering {area_in_words(each['areas'])}."
        + (" Touching objects were split." if each["split"] else "")
        + caveat(each.get("drawn_as"))
        for name, each in summary["totals"].items()
    ]
    suggested = [
        f"Typical images that the examples cover least: {', '.join(summary['label_next'])}"
    ]
    advice = [*unlike_lines(summary), *(suggested if summary["label_next"] else ())]
    if given := summary["given"]:
        lines.append(
            f"Your own masks stand for {counted(len(given), 'image')}: {some_of(given, 3)}"
        )
    return ["Found:", *lines, *summary["notes"], *advice]


def caveat(drawn_as: str | None) -> str:
    """A sentence to follow the figures of a class whose examples have no true outlines."""
    if not drawn_as:
        return ""
    return f" Your examples are {drawn_as}, so its areas and widths may be far from the true ones."


def area_in_words(areas: Mapping[str, float]) -> str:
    """Areas by their units, which are never added up."""
    names = {"px": "pixels", GIVEN_UNIT: "square units"}
    return " and ".join(
        f"{area:,.10g} {names.get(unit, f'square {unit}')}" for unit, area in areas.items()
    )


def unlike_lines(summary: Mapping[str, Any]) -> list[str]:
    """A warning about the queries for which the examples do not speak, if there are any."""
    names = summary["unlike_examples"]
    images = counted(len(names), "image")
    warning = (
        f"The self-check does not speak for {images} unlike all the examples: "
        f"{some_of(names, 3)}. Look at those masks, and label one of each new kind."
    )
    return [warning] if names else []


def _is_of_strokes(score: Mapping[str, Any]) -> bool:
    return bool(score.get("marked", 1) < 0.5)


def _class_lines(score: Mapping[str, Any]) -> list[str]:
    lines = []
    for name, each in score["classes"].items():
        if _is_of_strokes(score):
            lines.append(f"  {name}: IoU {each['IoU']:.0f} on the marked pixels.")
        elif objects := each.get("objects"):
            lines += [
                f"  {name}: IoU {each['IoU']:.0f}, and an image's count is off by "
                f"{objects['count_error']:.0f} %. That is {class_grade(each)}. {_area(each)}",
                f"    Found {counted(objects['found'], 'object')} where your masks have "
                f"{objects['true']:,}. Of those found, {objects['right']:,} match one of yours. "
                f"Merged: {objects['merges']:,}, split: {objects['splits']:,}, missed: "
                f"{objects['misses']:,}.",
            ]
        else:
            lines.append(
                f"  {name}: IoU {each['IoU']:.0f}, which is {class_grade(each)}. {_area(each)}"
            )
    return lines


def _area(each: Mapping[str, Any]) -> str:
    ratio = each["area_ratio"]
    if ratio is None:
        return "It is found, but none of your masks shows it."
    remark = ": too much is marked" if ratio > 1.25 else ": parts are missed" if ratio < 0.8 else ""
    return f"The predicted area is {ratio:.2f} times your masks' area{remark}."


def _poor_classes(score: Mapping[str, Any]) -> str:
    return some_of(name for name, each in score["classes"].items() if class_grade(each) == "poor")
