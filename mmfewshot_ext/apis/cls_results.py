"""The table that ``classify`` writes, a row at a time."""

from collections.abc import Generator, Iterable
from pathlib import Path
from typing import Any

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.files import PathLike
from mmfewshot_ext.io.inputs import check_outputs
from mmfewshot_ext.io.queries import Queries, Query
from mmfewshot_ext.io.record import RECORD, Record
from mmfewshot_ext.io.results import Results
from mmfewshot_ext.io.tables import SUFFIXES, table_layout

COLUMNS = ("file", "class", "score")

Prediction = dict[str, Any]


class ResultTable:
    """The output of ``classify``. Creating it checks the file, and writes nothing.

    Args:
        path: A CSV or JSON file.
        queries: The images to classify.
        inputs: Other files of the run, which the table may not replace.
        overwrite: See :class:`Results`.
    """

    def __init__(
        self,
        path: PathLike,
        queries: Queries,
        inputs: Iterable[object] = (),
        overwrite: bool = False,
    ):
        self.path, self._queries = Path(path), queries
        if self.path.suffix.lower() not in SUFFIXES:
            raise FewShotError(f"--out must end in .csv or .json, and {path} does not")
        check_outputs([path], [*queries.paths, *inputs])
        record = Record(self.path.with_name(f"{RECORD}.{self.path.name}"))
        self.results = Results(self.path, record, queries, overwrite=overwrite)

    def plan(self, settings: str, classes: dict[int, Any]) -> None:
        """Say what this run is. That decides which earlier rows stay. See :meth:`Results.plan`."""
        kept = self.results.entries()
        has_pages = bool(self._queries.pages) or any(entry.page for entry in kept)
        files = [*(found.name for found in self._queries.inputs), *(e.row["file"] for e in kept)]
        columns = [*COLUMNS, "page"] if has_pages else COLUMNS
        self.results.plan(settings, table_layout(self.path, columns, [*files, *classes.values()]))

    def earlier(self, query: Query) -> Prediction:
        """Read back a prediction that :meth:`Results.earlier` knows of."""
        entry = self.results.earlier(query)
        assert entry is not None
        return {**entry.extra, "file": query.file, "reused": True}

    def write(
        self, results: Iterable[tuple[Query, Prediction]]
    ) -> Generator[Prediction, None, None]:
        """Pass each prediction on once its row is written. An unreadable query gets no row."""
        with self.results.writing():
            for query, result in results:
                if not ("error" in result or "reused" in result):
                    cells = query.file, result["pred_class"], round(result["pred_score"], 4)
                    row = dict(zip(COLUMNS, cells, strict=True))
                    page = {"page": query.page} if query.page else {}
                    self.results.add(query, row | page, extra=result)
                yield result
