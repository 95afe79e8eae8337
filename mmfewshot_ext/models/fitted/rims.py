"""The rims of a class's objects are fitted as a class of their own, with the negative label.

A saved support has them among the tensors of their class.
"""

from collections.abc import Mapping

from mmfewshot_ext.structures import Encoded

_PREFIX = "rims."


def with_rims_inside(supports: Mapping[int, Encoded]) -> dict[int, Encoded]:
    """One support for each class, which holds that of its rims."""
    return {
        label: own | {_PREFIX + key: value for key, value in supports.get(-label, {}).items()}
        for label, own in supports.items()
        if label > 0
    }


def rims_in(supports: Mapping[int, Encoded]) -> dict[int, Encoded]:
    """The supports of the classes' rims, each by its negative label."""
    rims: dict[int, Encoded] = {}
    for label, own in supports.items():
        for key, value in own.items():
            if key.startswith(_PREFIX):
                rims.setdefault(-label, {})[key.removeprefix(_PREFIX)] = value
    return rims
