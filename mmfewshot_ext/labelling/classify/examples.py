"""Finding the examples of ``classify``, and the class of each."""

from collections.abc import Sequence
from pathlib import Path

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.images import Bands
from mmfewshot_ext.io.inputs import Images, LeftOut, as_list, find_classes
from mmfewshot_ext.labelling.queries import Queries


def labelled_examples(
    images: Images, labels: Sequence[str | int] | None, bands: Bands
) -> tuple[Queries, list[str | int]]:
    """The examples, not yet decoded, and the class of each of their ``inputs``.

    The arguments are those of :meth:`FewShotClsInferencer.encode_support`.
    """
    given, left_out = as_list(images), LeftOut()
    if labels is None and len(given) == 1 and isinstance(given[0], Path):
        where = str(given[0])
        given = find_classes(where, left_out)
        labels = [folder.name for folder in given]
    elif labels is None or isinstance(labels, str) or len(labels) != len(given):
        raise FewShotError(f"Each of the {len(given)} support images needs one label")
    else:
        where = "labels"
    names = [label.item() if hasattr(label, "item") else label for label in labels]
    if not all(isinstance(name, str | int) for name in names):
        raise FewShotError("Labels must be names or whole numbers")
    if len(set(names)) < 2:
        raise FewShotError(f"{where} has fewer than two classes, so there is nothing to choose")
    examples = Queries(given, bands, keyword="images")
    for reason, files in left_out.items():
        examples.left_out.setdefault(reason, []).extend(files)
    return examples, [names[found.given] for found in examples.inputs]
