"""Scoring predictions against class folders, for ``--truth``."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mmfewshot_ext.errors import FewShotError, some_of
from mmfewshot_ext.io.checksums import file_checksum
from mmfewshot_ext.io.files import PathLike, reading
from mmfewshot_ext.io.inputs import LeftOut, find_classes, find_images, fold, identity
from mmfewshot_ext.labelling.queries import Queries
from mmfewshot_ext.labelling.support import Support

from .confusion import Confusion


class Truth:
    """The true class of each query, and the count of right and wrong predictions so far.

    A query's class is the folder that holds the query itself, or else a copy of it, or else a
    file of the same name. A name counts only if it belongs to one query and to one such file.

    Args:
        folder: A folder with a folder of images for each class.
        queries: The images to classify.

    Attributes:
        paths: The files in the class folders.
        classes: The true class of each query that is scored, by the query's file.
        confusion: The predictions that were counted.
        left_out: The files that are not scored, by reason.
    """

    def __init__(self, folder: PathLike, queries: Queries):
        self.folder, self.left_out, self.confusion = folder, LeftOut(), Confusion()
        folders = find_classes(folder, self.left_out)
        found = find_images(folders, self.left_out)
        names = {Path(each.name): folders[each.given].name for each in found}
        self.paths = list(names)
        self._contents = {str(path): _content(path) for path in queries.paths if path.is_file()}
        self.classes: dict[str, Any] = self._pair(names)
        if not self.classes:
            raise FewShotError(
                f"None of the queries is in the class folders of {folder}, as the same file, as "
                "a copy, or under a name that only one image has. To score the images in those "
                f"folders, give {folder} as a query"
            )
        for each in queries.inputs:
            if each.name not in self.classes:
                self.left_out.add(f"no class in {folder}", each.name)
        self._unknown: list[str] = []

    def _pair(self, names: dict[Path, str]) -> dict[str, str]:
        same: dict[object, list[Path]] = defaultdict(list)
        by_stem: dict[str, list[Path]] = defaultdict(list)
        for path in names:
            same[identity(path)].append(path)
            same[_content(path)].append(path)
            by_stem[fold(path.stem)].append(path)
        pairs = {
            file: same.get(identity(Path(file))) or same.get(content, [])
            for file, content in self._contents.items()
        }
        used = {path for paths in pairs.values() for path in paths}
        stems = Counter(fold(Path(file).stem) for file in pairs)
        for file, paths in pairs.items():
            stem = fold(Path(file).stem)
            if not paths and stems[stem] == len(by_stem[stem]) == 1:
                pairs[file] = [path for path in by_stem[stem] if path not in used]
            if len({names[path] for path in paths}) > 1:
                raise FewShotError(f"{file} has more than one true class: {some_of(paths)}")
        used.update(*pairs.values())
        self.left_out["not among the queries"] = [str(path) for path in names if path not in used]
        return {file: names[paths[0]] for file, paths in pairs.items() if paths}

    def plan(self, support: Support, allow_none: bool) -> None:
        """Name the classes as the support does, and leave out the queries that are examples.

        With ``allow_none``, "no class" is the right answer in a folder that the support lacks.
        """
        known = {fold(str(name)): name for name in support.classes.values()}
        exact = {str(name): name for name in support.classes.values()}
        self._unknown = sorted({name for name in self.classes.values() if fold(name) not in known})
        if not allow_none and set(self._unknown) == set(self.classes.values()):
            raise FewShotError(
                f"The classes in {self.folder} ({some_of(self._unknown, 3)}) are not those of the "
                f"examples ({some_of(exact, 3)})"
            )
        examples = _contents_of(support.sources)
        classes = {}
        for file, name in self.classes.items():
            if self._contents[file] in examples:
                self.left_out.add("also an example, which would flatter the score", file)
            else:
                classes[file] = exact.get(name, known.get(fold(name), None if allow_none else name))
        if not classes:
            raise FewShotError(
                f"Every query with a class in {self.folder} is also an example, so a score would "
                "mean nothing: give other images, or rely on the self-check"
            )
        self.classes, self._allow_none = classes, allow_none

    def count(self, prediction: dict[str, Any]) -> None:
        """Count a prediction, if it has a true class."""
        if "true_class" in prediction:
            self.confusion[prediction["true_class"], prediction["pred_class"]] += 1

    def lines(self) -> list[str]:
        """The score, the main mistakes, and what was not scored."""
        if not self.confusion:
            return ["Truth: none of the images with a true class could be read"]
        lines = [f"Truth: {self.confusion.share('images')} are right", *self.confusion.lines()]
        if self._unknown:
            effect = "are right with no class" if self._allow_none else "all count as wrong"
            lines.append(f"  {some_of(self._unknown, 5)}: no examples, so these images {effect}")
        return lines + [f"  {line}" for line in self.left_out.lines("the files for this score")]


def _contents_of(paths: Iterable[Path]) -> set[str]:
    return {_content(path) for path in paths if path.is_file()}


def _content(path: Path) -> str:
    with reading(path, "an image"):
        return file_checksum(path)
