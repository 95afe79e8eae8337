"""Finding the examples of ``classify``, and the class of each."""

from collections.abc import Sequence
from pathlib import Path

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.images import Bands
from mmfewshot_ext.io.inputs import Images, LeftOut, as_list, find_classes
from mmfewshot_ext.labelling.not_queries import GivenFiles
from mmfewshot_ext.labelling.queries import Queries


class ClassExamples:
    """The examples, not yet decoded. See :meth:`FewShotClsInferencer.encode_support`.

    Attributes:
        images: The files, and any PIL images or arrays.
        classes: Each class's name, by its label.
        labels: The label of each of the images' ``inputs``.
    """

    mask_files = GivenFiles()

    def __init__(
        self, images: Images, labels: Sequence[str | int] | None, bands: Bands, slices: bool = False
    ):
        named = given = as_list(images)
        where, left_out = "labels", LeftOut()
        if labels is None and len(given) == 1 and isinstance(given[0], Path):
            where = str(given[0])
            given = find_classes(where, left_out)
            labels = [folder.name for folder in given]
        elif labels is None or isinstance(labels, str) or len(labels) != len(given):
            raise FewShotError(f"Each of the {len(given)} support images needs one label")
        names = [label.item() if hasattr(label, "item") else label for label in labels]
        if not all(isinstance(name, str | int) for name in names):
            raise FewShotError("Labels must be names or whole numbers")
        if len(set(names)) < 2:
            raise FewShotError(f"{where} has fewer than two classes, so there is nothing to choose")
        self.images = Queries(given, bands, "images", slices)
        self.bands, self.sources, self.left_out = (
            self.images.bands,
            self.images.paths,
            self.images.left_out,
        )
        for reason, files in left_out.items():
            self.left_out.setdefault(reason, []).extend(files)
        self.example_files = GivenFiles.of(named, self.sources)
        self.classes = dict(enumerate(sorted(set(names), key=lambda n: (isinstance(n, str), n))))
        label_of = {name: label for label, name in self.classes.items()}
        self.labels = [label_of[names[found.given]] for found in self.images.inputs]
