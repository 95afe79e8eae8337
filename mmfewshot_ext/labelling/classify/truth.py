"""Scoring predictions against class folders, for ``--truth``."""

import contextlib
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from mmfewshot_ext.errors import FewShotError, some_of
from mmfewshot_ext.io.files import PathLike
from mmfewshot_ext.io.images.decoding import decode
from mmfewshot_ext.io.inputs import LeftOut, comparable, find_classes, find_images, identity
from mmfewshot_ext.labelling.identity import KnownImages, content_of, pixel_checksum
from mmfewshot_ext.labelling.not_queries import GivenFiles
from mmfewshot_ext.labelling.queries import Queries, Query
from mmfewshot_ext.labelling.support import Support

from .confusion import Confusion


class TruthFolders:
    """The ``files`` in a ``folder`` of class folders, and the ``names`` of their classes."""

    def __init__(self, folder: PathLike):
        self.folder, self.left_out = folder, LeftOut()
        folders = find_classes(folder, self.left_out)
        found = find_images(folders, self.left_out)
        self.names = {Path(each.name): folders[each.given].name for each in found}
        self.files = GivenFiles.of(folder, self.names)

    def pair(self, queries: Queries) -> dict[str, str]:
        """The name of the class of each query that has one, by the query's file.

        That is the folder that holds the query or a copy of it, or else a file of the same name.
        A name counts only if it belongs to one query and to one such file.
        """
        same: dict[object, list[Path]] = defaultdict(list)
        by_stem: dict[str, list[Path]] = defaultdict(list)
        some_have_no_file = len(queries.paths) < len(queries.inputs)
        for path in self.names:
            same[content_of(path)].append(path)
            by_stem[comparable(path.stem)].append(path)
            if some_have_no_file:
                with contextlib.suppress(FewShotError):  # it then counts as not among the queries
                    same[pixel_checksum(decode(path, str(path)))].append(path)
        same.pop(None, None)
        pairs = {found.name: same.get(queries.content(found), []) for found in queries.inputs}
        used = {path for paths in pairs.values() for path in paths}
        stems = Counter(comparable(Path(file).stem) for file in pairs)
        doubts = {}
        for file, paths in pairs.items():
            stem = comparable(Path(file).stem)
            if not paths and stems[stem] == len(by_stem[stem]) == 1:
                pairs[file] = [path for path in by_stem[stem] if path not in used]
            if len({self.names[path] for path in paths}) > 1:
                pairs[file] = [path for path in paths if identity(path) == identity(Path(file))]
                if not pairs[file]:
                    doubts[file] = f"{file} has more than one true class: {some_of(paths)}"
        used.update(*pairs.values())
        self.left_out["not among the queries"] = [str(p) for p in self.names if p not in used]
        self.left_out[f"no class in {self.folder}"] = [
            file for file in pairs if not (pairs[file] or file in doubts)
        ]
        self.left_out["in doubt"] = list(doubts.values())
        if doubts and not any(pairs.values()):
            raise FewShotError(next(iter(doubts.values())))
        if not any(pairs.values()):
            raise FewShotError(
                f"None of the queries is in the class folders of {self.folder}, as the same file, "
                "as a copy, or under a name that only one image has. To score the images in those "
                f"folders, give {self.folder} as a query"
            )
        return {file: self.names[paths[0]] for file, paths in pairs.items() if paths}


class TruthScore:
    """Counts right and wrong predictions. Queries that are examples are left out.

    With ``allow_none``, "no class" is the right answer in a folder that the support lacks.

    Attributes:
        classes: The true class of each query that is scored, by the query's file.
        confusion: The predictions that were counted.
    """

    def __init__(
        self,
        truth: TruthFolders,
        names: dict[str, str],
        queries: Queries,
        support: Support,
        allow_none: bool,
    ):
        self._left_out, self._allow_none, self.confusion = truth.left_out, allow_none, Confusion()
        known = {comparable(str(name)): name for name in support.classes.values()}
        exact = {str(name): name for name in support.classes.values()}
        self._unknown = sorted({name for name in names.values() if comparable(name) not in known})
        if not allow_none and set(self._unknown) == set(names.values()):
            raise FewShotError(
                f"The classes in {truth.folder} ({some_of(self._unknown, 3)}) are not those of the "
                f"examples ({some_of(exact, 3)})"
            )
        examples = KnownImages(support.stamps)
        self.classes: dict[str, Any] = {}
        for found in (found for found in queries.inputs if found.name in names):
            name = names[found.name]
            if examples.has(queries.content(found), found.source):
                self._left_out.add("also an example, which would flatter the score", found.name)
            else:
                otherwise = known.get(comparable(name), None if allow_none else name)
                self.classes[found.name] = exact.get(name, otherwise)
        if not self.classes:
            raise FewShotError(
                f"Every query with a class in {truth.folder} is also an example, so a score would "
                "mean nothing: give other images, or rely on the self-check"
            )

    def add(self, query: Query, predicted: Any) -> dict[str, Any]:
        """Count a query's class if it has a true one, and return that as ``true_class``."""
        if query.file not in self.classes:
            return {}
        self.confusion[self.classes[query.file], predicted] += 1
        return {"true_class": self.classes[query.file]}

    def lines(self) -> list[str]:
        """The score, the main mistakes, and what was not scored."""
        if not self.confusion:
            return ["Truth: none of the images with a true class could be read"]
        lines = [f"Truth: {self.confusion.share('images')} are right", *self.confusion.lines()]
        if self._unknown:
            effect = "are right with no class" if self._allow_none else "all count as wrong"
            lines.append(f"  {some_of(self._unknown, 5)}: no examples, so these images {effect}")
        return lines + [f"  {line}" for line in self._left_out.lines("the files for this score")]
