"""The table that ``classify`` writes, a row at a time."""

from collections.abc import Generator, Iterable, Sequence
from pathlib import Path
from typing import Any

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.files import PathLike
from mmfewshot_ext.io.inputs import check_outputs
from mmfewshot_ext.io.record import RECORD, Record
from mmfewshot_ext.io.tables import SUFFIXES, table_layout
from mmfewshot_ext.labelling.output.results import Results
from mmfewshot_ext.labelling.queries import Queries, Query

from .confusion import NO_CLASS

Prediction = dict[str, Any]


def columns_for(top_k: int, **optional: bool) -> list[str]:
    """The table's columns. The optional ones are ``similarity``, ``truth`` and ``transductive``."""
    others = [f"{kind}_{rank}" for rank in range(2, top_k + 1) for kind in ("class", "score")]
    return ["file", "class", "score", *others, *(name for name in optional if optional[name])]


def _cells(prediction: Prediction) -> dict[str, Any]:
    cells = {**prediction, "class": prediction["pred_class"], "score": prediction["pred_score"]}
    cells["truth"] = prediction.get("true_class")
    if "true_class" in prediction and cells["truth"] is None:  # an empty cell means "not scored"
        cells["truth"] = NO_CLASS
    for rank, choice in enumerate(prediction.get("pred_top", ()), 1):
        cells |= {f"{kind}_{rank}": value for kind, value in choice.items()}
    return {key: round(cell, 4) if isinstance(cell, float) else cell for key, cell in cells.items()}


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

    def plan(self, settings: str, classes: Iterable[object], columns: Sequence[str]) -> None:
        """Say what this run is. That decides which earlier rows stay. See :meth:`Results.plan`.

        Args:
            settings: A text that differs whenever the same query could get another row.
            classes: The names that the cells may hold.
            columns: From :func:`columns_for`.
        """
        self._columns = columns
        kept = self.results.entries()
        has_pages = bool(self._queries.pages) or any(entry.page for entry in kept)
        files = [*(found.name for found in self._queries.inputs), *(e.row["file"] for e in kept)]
        columns = [*columns, "page"] if has_pages else columns
        self.results.plan(settings, table_layout(self.path, columns, [*files, *classes]))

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
                    cells = _cells(result)
                    row = {column: cells.get(column) for column in self._columns}
                    page = {"page": query.page} if query.page else {}
                    self.results.add(query, row | page, extra=result)
                yield result
