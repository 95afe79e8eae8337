"""The class names that a user gave, and which values of a set of masks are classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mmfewshot_ext.errors import FewShotError, some_of
from mmfewshot_ext.io.files import reading

from .masks import LABEL_LIMIT, VOC_BORDER, WHITE, parse_value, show_value
from .shapes import clean_name

Classes = Sequence[str] | Mapping[Any, str]
"""Names for the values 1, 2, ..., or a dict of names by value or by colour (``"#ff0000"``)."""

STRAY_PIXELS, STRAY_SHARE = 32, 0.005
"""An unnamed value with fewer pixels, and a smaller share of all that is marked, is a slip."""


@dataclass(frozen=True)
class Naming:
    """What the user said about the classes.

    Attributes:
        names: Each name by its value, or by its place in the list, counting from 1.
        by_value: The user said which value has which name.
        dataset: The names are a dataset's. A class may then be absent from the masks, and its
            label is always its place in the list.
        zero_is_unmarked: The user gave the background another value, so 0 is ignored.
    """

    names: dict[int, str] = field(default_factory=dict)
    by_value: bool = False
    dataset: bool = False
    zero_is_unmarked: bool = False

    @classmethod
    def of(cls, classes: Classes | None, dataset: bool = False) -> "Naming":
        """Check the names, and drop the background's."""
        with reading("--classes", "names"):
            if isinstance(classes, Mapping):
                names = {parse_value(value): clean_name(name) for value, name in classes.items()}
            else:
                given = [classes] if isinstance(classes, str) else list(classes or ())
                first = 0 if given and _is_background(str(given[0])) else 1
                names = {value: clean_name(name) for value, name in enumerate(given, first)}
            if len(set(names.values())) < len(names) or min(names, default=0) < 0:
                raise ValueError("a name is given twice, or a value is negative")
        if not _is_background(names.pop(0, "background")):
            raise FewShotError("--classes cannot name the value 0, which is the background")
        if not isinstance(classes, Mapping):
            return cls(names, False, dataset)
        objects = {value: name for value, name in names.items() if not _is_background(name)}
        if objects and objects != names and not dataset:
            return cls(objects, True, dataset, zero_is_unmarked=True)
        return cls(names, bool(names), dataset)

    @property
    def advice(self) -> str:
        """How to settle a doubt about the values."""
        if self.dataset:
            return "Give the value of each class with the reader's values=[...]"
        return (
            "Name those that are classes with --classes VALUE=NAME, or add --instances if each "
            "value is one object"
        )


@dataclass(frozen=True)
class Convention:
    """How the examples' masks were read, so that other masks of the user's are read alike.

    Attributes:
        values: For mask images, the label of each value that is a class.
        by_value: The user said which value has which name.
        instances: Each value of a mask image is one object.
        negatives: An image that an export lists with no annotation shows none of the classes,
            and nor does an unpainted slice of a stack.
        stored_pixels: The masks were drawn before the images' EXIF rotation.
    """

    values: dict[int, int] = field(default_factory=dict)
    by_value: bool = False
    instances: bool = False
    negatives: bool = False
    stored_pixels: bool = False


def _is_background(name: str) -> bool:
    return name.strip("_").lower() == "background"


@dataclass
class Values:
    """The values of a whole set of masks, without 0 and VOC's border colour.

    Attributes:
        areas: The pixels of each value.
        solid: The values that fill an area somewhere.
        each: The values of each mask, by what errors call the mask.
    """

    areas: dict[int, int]
    solid: set[int]
    each: dict[str, set[int]]

    def doubt(self, problem: str, naming: Naming, value: int | None = None) -> FewShotError:
        """An error that lists the values, and the masks that hold ``value`` if one is given."""
        masks = [name for name, held in self.each.items() if value is None or value in held]
        listed = some_of(map(show_value, [0, *sorted(self.areas)]))
        return FewShotError(
            f"In {some_of(masks, 3)}, {problem}: the masks' values are {listed}. {naming.advice}"
        )


def name_values(values: Values, naming: Naming) -> tuple[dict[int, str], set[int]]:
    """Decide what each value means. Where there are two readings, stop.

    Returns:
        The name of each value that is a class, where two values may have one name; and the
        values that are ignored. All others are background.
    """
    given, others = naming.names, sorted(set(values.areas) - {WHITE})
    if _is_binary(values, others, naming):
        return dict.fromkeys(sorted(values.areas), next(iter(given.values()), "")), set()
    strays: set[int] = set()
    if naming.by_value or (given and set(others) <= set(given)):
        names = dict(given)
    else:
        limit = min(STRAY_PIXELS, STRAY_SHARE * sum(values.areas[value] for value in others))
        strays = {value for value in others if values.areas[value] < limit}
        others = [value for value in others if value not in strays]
        names = _name_in_order(values, others, naming)
    if WHITE in values.areas and WHITE not in names and _white_may_be_class(values, others, naming):
        raise values.doubt("255 (white) may be a class, or pixels to ignore", naming, WHITE)
    for value, name in names.items():
        if value not in values.areas and not naming.dataset:
            raise values.doubt(f"the class {name} has no pixels", naming)
    unmarked = {0} if naming.zero_is_unmarked else set()
    return names, (strays | (unmarked or {WHITE}) | {VOC_BORDER}) - set(names)


def _is_binary(values: Values, others: list[int], naming: Naming) -> bool:
    """Whether there is one class, which is 255 in all masks, or is 255 in some and 1 in others."""
    named = set(naming.names)
    if WHITE not in values.areas or len(named) > 1 or not named <= {1, WHITE}:
        return False
    if naming.zero_is_unmarked:
        return False
    if others and naming.by_value and WHITE not in named:
        return False  # naming the 1 alone says that 255 is no class
    return others in ([], [1]) and all(len(held) < 2 for held in values.each.values())


def _name_in_order(values: Values, others: list[int], naming: Naming) -> dict[int, str]:
    """Give the listed names to the values in ascending order, or call each value by its number."""
    given = list(naming.names.values())
    if not given:
        if len(others) > LABEL_LIMIT:
            raise values.doubt(f"there are {len(others)} values", naming)
        thin = [value for value in others if value >= LABEL_LIMIT and value not in values.solid]
        if thin and len(others) > 1:
            problem = f"{show_value(thin[0])} may be a thin class, or the blur between two others"
            raise values.doubt(problem, naming, thin[0])
        return {value: show_value(value) for value in others}
    # Beside small labels 255 is "ignore", so a name too many must not land on it.
    if len(given) > len(others) and WHITE in values.areas and min(others) >= LABEL_LIMIT:
        others = sorted([*others, WHITE])
    if len(given) != len(others):
        raise values.doubt(f"the names {some_of(given)} do not match the values", naming)
    return dict(zip(others, given, strict=True))


def _white_may_be_class(values: Values, others: list[int], naming: Naming) -> bool:
    """255 means "ignore" beside small labels, unless it is what most of the marks are made of."""
    if naming.by_value:
        return False
    if max(others, default=0) >= max(LABEL_LIMIT, len(naming.names) + 1):
        return True
    if not naming.names and {WHITE} in values.each.values():
        return True
    marked = sum(values.areas[value] for value in others)
    return len(naming.names) < 2 and values.areas[WHITE] > 2 * marked
