"""A run of ``classify``: its options, and all that can be checked before there is a model."""

import contextlib
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from mmfewshot_ext.engine.inference import ReadyModel
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.files import PathLike
from mmfewshot_ext.io.inputs import Images
from mmfewshot_ext.labelling.job import Job, Options
from mmfewshot_ext.labelling.not_queries import leave_out_examples
from mmfewshot_ext.labelling.processes import ProcessTeam
from mmfewshot_ext.labelling.progress import progress
from mmfewshot_ext.labelling.stream import Result, label_queries
from mmfewshot_ext.labelling.support import Support
from mmfewshot_ext.models.base import Entry

from .decision import Decision
from .examples import ClassExamples
from .familiarity import unlike_lines
from .sorting import Sorter
from .table import ResultTable, check_table
from .truth import TruthFolders, TruthScore

Prediction = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class ClassifyOptions(Options):
    """The keywords of :meth:`FewShotClsInferencer.stream`, beside those of :class:`Options`.

    Args:
        out_file: Write a row for each query to this CSV or JSON file. A prediction that is there
            already, from the same image and settings, is read back and marked ``reused``.
        allow_none: Give a query that is ``unlike`` the examples ``None`` as its ``pred_class``,
            ``pred_score`` and ``pred_label``. Add each query's ``similarity`` to the nearest one.
        top_k: If above 1, add ``pred_top``: the ``class`` and ``score`` of the best classes.
        truth: A folder of class folders. A query that is in one gets its ``true_class``.
        sort_into: Copy each query into its class's folder here, and add the path as ``copy``.
    """

    out_file: PathLike | None = None
    allow_none: bool = False
    top_k: int = 1
    truth: PathLike | None = None
    sort_into: PathLike | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.top_k, int) or self.top_k < 1:
            raise FewShotError(f"--top-k must be a whole number from 1, not {self.top_k}")


class ClassifyJob(Job):
    """The queries, their true classes and the outputs, all checked. It writes nothing yet."""

    def __init__(
        self,
        inputs: Images,
        examples: ClassExamples | Support,
        options: ClassifyOptions,
        is_command: bool = False,
    ):
        super().__init__(inputs, examples, options, is_command)
        self.options, labelled = options, [examples.example_files]
        self._truth = None if options.truth is None else TruthFolders(options.truth)
        if self._truth:
            leave_out_examples(self.queries, self._truth.files, "given as --truth")
            labelled.append(self._truth.files)
            self.files_read += self._truth.files.used
            self._true_names = self._truth.pair(self.queries)
        self._table, self._sorter = check_table(self.queries, self.files_read, options), None
        if options.sort_into:
            classes = list(examples.classes.values())
            if options.allow_none:
                classes.append(None)
            self._sorter = Sorter(options.sort_into, self.queries, classes, labelled)

    def run(
        self, ready: ReadyModel, team: ProcessTeam | None, support: Support
    ) -> Generator[Prediction, None, dict[str, Any]]:
        """Yield each query's prediction once it is written, and then return the summary.

        That has ``notes`` for the user and, with true classes, the score under ``truth``.
        """
        options, queries, sorter = self.options, self.queries, self._sorter
        decision = Decision(ready.model, support, options.allow_none, options.top_k)
        truth = None
        if self._truth:
            truth = TruthScore(self._truth, self._true_names, queries, support, options.allow_none)
        table = ResultTable(self._table, ready, decision, truth) if self._table else None
        # A transductive head needs all the queries, even if some have their rows already.
        journal = table.journal if table and not decision.is_transductive else None
        encoded = label_queries(ready, team, queries, _features, options.batch_size, journal)
        if decision.is_transductive:
            groups: Iterable[list[Result]] = _all_together(encoded, queries.total)
        else:
            groups = ([result] for result in encoded)
        unlike: list[str] = []

        def complete(result: Result, scored: Prediction | None) -> Prediction:
            query = result.query
            place = {"file": query.file} | ({"page": query.page} if query.page else {})
            saved = table.journal.lookup(query) if table else None
            if query.error:
                return place | {"error": query.error}
            values = saved.values if saved else scored
            assert values is not None
            ready.check_finite(query.name, torch.tensor(values["pred_scores"]))
            prediction = place | decision.with_best(values)
            if prediction.get("unlike") or prediction["pred_label"] is None:
                unlike.append(query.name)
            true_class = truth.add(query, prediction["pred_class"]) if truth else {}
            if saved:
                prediction["reused"] = True
            elif table:
                table.journal.add(query, values | true_class, {})
            prediction |= true_class
            if sorter:
                prediction |= sorter.copy(query, prediction["pred_class"])
            return prediction

        def stream() -> Generator[Prediction, None, dict[str, Any]]:
            with contextlib.ExitStack() as stack:
                if table:
                    stack.enter_context(table.journal.writing())
                if sorter:
                    stack.enter_context(sorter.writing())
                for group in groups:
                    scores = decision([result.prediction for result in group])
                    yield from map(complete, group, scores)
                notes = [line for part in (truth, sorter) if part for line in part.lines()]
                notes += unlike_lines(unlike, options.allow_none)
                if table and table.journal.start():
                    table.journal.write_listing()
                    notes += table.journal.notes + table.journal.news
            if truth and truth.confusion:
                return {"notes": notes, "truth": truth.confusion.summary()}
            return {"notes": notes}

        return stream()


def _features(model: Any, query: Entry) -> torch.Tensor:
    return query.encoded["features"]


def _all_together(results: Iterator[Result], total: int) -> Iterator[list[Result]]:
    """One group of all the results, which holds none of their pictures."""
    each = progress(results, "Queries", total)
    yield [result._replace(query=result.query._replace(picture=None)) for result in each]
