"""The table that ``classify`` writes."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmfewshot_ext.engine.inference import ReadyModel
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.inputs import check_outputs
from mmfewshot_ext.io.own_files import RECORD, OwnFiles
from mmfewshot_ext.io.tables import SUFFIXES, table_bytes
from mmfewshot_ext.labelling.output import version_1
from mmfewshot_ext.labelling.output.earlier import EarlierResults
from mmfewshot_ext.labelling.output.journal import Journal
from mmfewshot_ext.labelling.output.saved_result import SavedResult
from mmfewshot_ext.labelling.queries import Queries

from .confusion import NO_CLASS
from .decision import Decision
from .truth import TruthScore

if TYPE_CHECKING:
    from .job import ClassifyOptions


def check_table(
    queries: Queries, files_read: Iterable[Path], options: "ClassifyOptions"
) -> EarlierResults | None:
    """What an ``out_file`` holds. One that would replace a file that is not ours is refused."""
    if not options.out_file:
        return None
    path = Path(options.out_file)
    if path.suffix.lower() not in SUFFIXES:
        raise FewShotError(f"--out must end in .csv or .json, and {path} does not")
    check_outputs([path], [*queries.paths, *files_read])
    files = OwnFiles(path.with_name(f"{RECORD}.{path.name}"))
    return EarlierResults(path, files, queries, options.overwrite, is_folder=False)


class ResultTable:
    """Its ``journal`` keeps each query's scores, and the columns are made from those.

    So another ``top_k`` or truth needs no more of the model.
    """

    def __init__(
        self,
        earlier: EarlierResults,
        ready: ReadyModel,
        decision: Decision,
        truth: TruthScore | None,
    ):
        self._path, self._decision, self._truth = earlier.listing, decision, truth
        queries, support = earlier.queries, decision.support
        details: list[object] = [
            support.checksum(),
            queries.bands,
            queries.slices,
            decision.allow_none,
        ]
        if decision.is_transductive:
            details.append(sorted(str(queries.content(found)) for found in queries.inputs))
        settings = [ready.digest_of_run(*details)]
        for classes in truth.classes if truth else {}, None:
            options = version_1.table_options(earlier.files, classes)
            if ("similarity" in options["columns"]) == decision.allow_none and not queries.slices:
                settings += version_1.settings(ready, support, queries.bands, **options)
        self.journal = Journal(earlier, settings, self._render)
        for result in self.journal.kept():
            result.values.pop("true_class", None)
            if truth and result.file in truth.classes:
                result.values["true_class"] = truth.classes[result.file]

    def _render(self, results: list[SavedResult]) -> bytes:
        decision, columns = self._decision, ["file", "class", "score"]
        for rank in range(2, decision.top_k + 1):
            columns += [f"class_{rank}", f"score_{rank}"]
        optional = {
            "similarity": decision.allow_none,
            "truth": self._truth or any("true_class" in result.values for result in results),
            "transductive": decision.is_transductive,
            "page": any(result.page for result in results),
            "unlike": decision.marks_unlike,
        }
        columns += [name for name, is_wanted in optional.items() if is_wanted]
        rows = [{key: cells.get(key) for key in columns} for cells in map(self._cells, results)]
        for row in rows:
            if not row.get("page"):
                row.pop("page", None)
        return table_bytes(self._path, columns, rows)

    def _cells(self, result: SavedResult) -> dict[str, Any]:
        cells = self._decision.with_best(result.values)
        cells |= {"file": result.file, "page": result.page}
        cells |= {"class": cells["pred_class"], "score": cells["pred_score"]}
        if "true_class" in result.values:  # an empty cell means "not scored"
            true_class = result.values["true_class"]
            cells["truth"] = NO_CLASS if true_class is None else true_class
        for rank, choice in enumerate(cells.get("pred_top", ()), 1):
            cells |= {f"{kind}_{rank}": value for kind, value in choice.items()}
        return {k: round(cell, 4) if isinstance(cell, float) else cell for k, cell in cells.items()}
