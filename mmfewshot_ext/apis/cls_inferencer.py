"""Classify your own images from a few examples."""

import contextlib
import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any

import torch

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.files import PathLike
from mmfewshot_ext.io.images import Bands
from mmfewshot_ext.io.inputs import Images
from mmfewshot_ext.labelling.classify import familiarity
from mmfewshot_ext.labelling.classify.check import SelfCheck, confusion_of, verdict
from mmfewshot_ext.labelling.classify.confusion import Confusion
from mmfewshot_ext.labelling.classify.decision import CHECK, KNOWN, Decision
from mmfewshot_ext.labelling.classify.examples import labelled_examples
from mmfewshot_ext.labelling.classify.sorting import Sorter
from mmfewshot_ext.labelling.classify.table import Prediction, ResultTable, columns_for
from mmfewshot_ext.labelling.classify.truth import Truth
from mmfewshot_ext.labelling.progress import progress
from mmfewshot_ext.labelling.queries import Queries, Query, identify
from mmfewshot_ext.labelling.support import Support
from mmfewshot_ext.models.classifiers import FewShotClassifier
from mmfewshot_ext.registry import INFERENCERS

from .inferencer import FewShotInferencer, Prepared


@INFERENCERS.register_module()
class FewShotClsInferencer(FewShotInferencer):
    """See :class:`FewShotInferencer` for the arguments.

    ::

        classify = FewShotClsInferencer()
        support = classify.encode_support(images=["a.jpg", "b.jpg"], labels=["cat", "dog"])
        classify("c.jpg", support=support)["predictions"][0]["pred_class"]

    An image is a path, a PIL image or an array in BGR order.
    """

    default_model = "classify_dinov2-s"
    model_type = FewShotClassifier
    task = "classification"

    @torch.no_grad()
    def encode_support(
        self,
        images: Images,
        labels: Sequence[str | int] | None = None,
        *,
        bands: Bands = None,
        check: bool = True,
    ) -> Support:
        """Encode examples of two classes or more, whose numbers may differ.

        Args:
            images: Images or folders of them; with no ``labels``, a folder of class folders.
            labels: The class of each image or folder. Every page of a stack is an example.
            bands: The three bands to read as red, green and blue, or one to read as grey, from 1.
            check: Classify each example from the others. :meth:`notes` says what that found.
        """
        examples, given = labelled_examples(images, labels, bands)
        classes = dict(enumerate(sorted(set(given), key=lambda n: (isinstance(n, str), n))))
        label_of = {name: torch.tensor(label) for label, name in classes.items()}
        shots, names = [], []
        for example in progress(examples, "Examples", examples.total):
            if example.image is None:
                raise FewShotError(example.error)
            (shot,) = self.model.encode_loaded([self.pipeline({"img": example.image})], True)
            shots.append(dict(shot, label=label_of[given[example.input]]))
            names.append(example.name)
        shared, notes = dict(self.model.merge_shots(shots)), []
        if familiarity.can_tell(self.model):
            known = familiarity.describe(self.model, torch.stack([s["features"] for s in shots]))
            shared |= {KNOWN + key: value for key, value in known.items()}
        if check:
            self_check = SelfCheck(self.model, shots)
            shared[CHECK], notes = self_check.counts, self_check.suspects(names, classes)
        examples.left_out.warn("the examples")
        notes += examples.left_out.lines("the examples")
        about = dict(shared=shared, bands=examples.bands, notes=tuple(notes))
        return self._support(classes, {label: {} for label in classes}, examples.paths, **about)

    def notes(self, support: Support) -> list[str]:
        """Sentences for the user: what the self-check found, and which files were left out."""
        checked = verdict(_checked(support), support.classes) if CHECK in support.shared else []
        lines = [*checked, *support.notes]
        if self._user_of(support).model.protocol()["transductive"]:
            lines.append("This method is transductive: each class depends on the other queries too")
        return lines

    def __call__(
        self,
        inputs: Images,
        support: Support | PathLike,
        *,
        truth: PathLike | None = None,
        bands: Bands = None,
        **options: Any,
    ) -> dict[str, Any]:
        """Classify images, or folders of them. See :meth:`stream` for all the keywords.

        Returns:
            In ``predictions``, for each query its ``file``, ``pred_class``, ``pred_score``,
            ``pred_label`` (the key in ``support.classes``) and ``pred_scores`` in that order.
            A page of a stack, or a frame of a video, also has its ``page``. Where there was a
            self-check, ``check`` has its ``accuracy`` in percent, its figures for the
            ``classes``, and its ``confusions``. With ``truth``, that key has the same figures.

        Raises:
            FewShotError: A query is unreadable. With ``out_file``, the rest are written first.
        """
        queries, support = Queries(inputs, bands), self.load_support(support)
        scorer = None if truth is None else Truth(truth, queries)
        predictions, errors = [], []
        for result in self.stream(queries, support, truth=scorer, **options):
            if "error" not in result:
                predictions.append(result)
                continue
            errors.append(result["error"])
            if not options.get("out_file"):
                break
        if errors:
            raise FewShotError(errors[0])
        scores = {"check": _checked(support), "truth": scorer.confusion if scorer else None}
        summaries = {key: confusion.summary() for key, confusion in scores.items() if confusion}
        return {"predictions": predictions, "visualization": [], **summaries}

    def stream(
        self,
        inputs: Images | Queries,
        support: Support | PathLike,
        *,
        batch_size: int = 1,
        out_file: PathLike | None = None,
        overwrite: bool = False,
        bands: Bands = None,
        allow_none: bool = False,
        top_k: int = 1,
        truth: PathLike | Truth | None = None,
        sort_into: PathLike | Sorter | None = None,
    ) -> Generator[Prediction, None, None]:
        """Yield one prediction at a time. An unreadable query has only ``file`` and ``error``.

        A transductive head gets all the queries before the first prediction, which then has
        ``transductive`` set.

        Args:
            inputs: Images, stacks, videos, or folders of them.
            support: From :meth:`encode_support`, or a saved one.
            batch_size: Queries that pass the backbone together.
            out_file: Write a row for each query to this CSV or JSON file. A prediction that is
                there already, from the same file and settings, is read back and marked ``reused``.
            overwrite: Make every prediction anew, and drop the file's earlier rows.
            bands: As for :meth:`encode_support`. The default is what the examples were read with.
            allow_none: Add each query's ``similarity`` to the nearest example. If that is too
                low, its ``pred_class``, ``pred_score`` and ``pred_label`` are ``None``.
            top_k: If above 1, add ``pred_top``: the ``class`` and ``score`` of the best classes.
            truth: A folder of class folders. A query that is in one gets its ``true_class``.
            sort_into: Copy each query into its class's folder here, and add the path as ``copy``.
        """
        support = self.load_support(support)
        user, queries = self._user_of(support), self._queries(inputs, support, bands, batch_size)
        decision = Decision(user.model, support, allow_none, top_k)
        scorer = Truth(truth, queries) if isinstance(truth, str | os.PathLike) else truth
        sorter = (
            Sorter(sort_into, queries) if isinstance(sort_into, str | os.PathLike) else sort_into
        )
        labelled = [*support.sources, *(scorer.paths if scorer else ())]
        if scorer:
            scorer.plan(support, allow_none)
        if sorter:
            sorter.plan([*support.classes.values(), *[None] * allow_none], labelled)
        true_classes, together = scorer.classes if scorer else {}, decision.is_transductive
        table = None
        if out_file:
            table = ResultTable(out_file, queries, [*labelled, *user.sources], overwrite)
            columns = columns_for(
                decision.top_k, similarity=allow_none, truth=bool(scorer), transductive=together
            )
            others = [identify(each, table.path.parent) for each in queries.inputs if together]
            settings = user._settings(
                support, queries, columns=columns, truth=true_classes, others=others
            )
            table.plan(settings, [*support.classes.values(), *true_classes.values()], columns)
        is_done = table.results.earlier if table and not together else None
        decided = user._decided(user._prepared(queries, batch_size, is_done), decision, queries)
        results = _completed(decided, table, true_classes)
        predictions = table.write(results) if table else (result for _, result in results)
        return _scored_and_sorted(predictions, scorer, sorter)

    def _decided(
        self, prepared: Iterable[Prepared], decision: Decision, queries: Queries
    ) -> Iterator[tuple[Query, Prediction | None]]:
        """Each query with its prediction, or with ``None`` if the model was not run on it."""
        if decision.is_transductive:
            prepared = progress(prepared, "Queries", queries.total)
        encoded = ((query, entry and entry.encoded["features"]) for query, entry, _ in prepared)
        for group in [list(encoded)] if decision.is_transductive else ([one] for one in encoded):
            rows = [features for _, features in group if features is not None]
            predictions = iter(decision(torch.cat(rows)) if rows else ())
            for query, features in group:
                prediction = None if features is None else next(predictions)
                if prediction:
                    self._check_finite(query.name, torch.tensor(prediction["pred_scores"]))
                yield query, prediction


def _completed(
    decided: Iterable[tuple[Query, Prediction | None]],
    table: ResultTable | None,
    true_classes: dict[str, Any],
) -> Iterator[tuple[Query, Prediction]]:
    """Add what the model does not know: the file, its error or earlier result, and the truth."""
    for query, prediction in decided:
        page = {"page": query.page} if query.page else {}
        if query.error:
            yield query, {"file": query.file, "error": query.error, **page}
        elif table and table.results.earlier(query):
            yield query, table.earlier(query)
        else:
            truth = {"true_class": true_classes[query.file]} if query.file in true_classes else {}
            yield query, {"file": query.file, **(prediction or {}), **truth, **page}


def _scored_and_sorted(
    predictions: Generator[Prediction, None, None], truth: Truth | None, sorter: Sorter | None
) -> Generator[Prediction, None, None]:
    with contextlib.closing(predictions):
        for prediction in predictions:
            if truth:
                truth.count(prediction)
            if sorter and "error" not in prediction:
                copy = sorter.copy(prediction["file"], prediction["pred_class"])
                prediction = {**prediction, "copy": str(copy)}
            yield prediction


def _checked(support: Support) -> Confusion:
    """The self-check's counts, which are empty if there was none."""
    return confusion_of(support.shared.get(CHECK, torch.zeros(0, 0)), support.classes)
