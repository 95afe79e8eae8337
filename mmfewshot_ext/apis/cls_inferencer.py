"""Classify your own images from a few examples."""

from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.files import PathLike
from mmfewshot_ext.io.images import Bands
from mmfewshot_ext.io.inputs import Images, LeftOut, as_list, find_classes
from mmfewshot_ext.io.queries import Queries, Query
from mmfewshot_ext.io.support import Support
from mmfewshot_ext.models.classifiers import FewShotClassifier
from mmfewshot_ext.registry import INFERENCERS
from mmfewshot_ext.structures import Encoded

from .cls_results import Prediction, ResultTable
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

    default_model = "dinov2-s_mini-imagenet"
    model_type = FewShotClassifier
    task = "classification"

    @torch.no_grad()
    def encode_support(
        self, images: Images, labels: Sequence[str | int] | None = None, *, bands: Bands = None
    ) -> Support:
        """Encode examples of two classes or more, whose numbers may differ.

        Args:
            images: Images or folders of them; with no ``labels``, a folder of class folders.
            labels: The class of each image or folder. Every page of a stack is an example.
            bands: The three bands to read as red, green and blue, or one to read as grey, from 1.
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
        shots: dict[str | int, list[Encoded]] = defaultdict(list)
        examples = Queries(given, bands, keyword="images")
        for reason, files in examples.left_out.items():
            left_out.setdefault(reason, []).extend(files)
        for example in examples:
            if example.image is None:
                raise FewShotError(example.error)
            name = names[examples.inputs[example.input].given]
            shots[name] += self.model.encode_loaded([self.pipeline({"img": example.image})], True)
        classes = dict(enumerate(sorted(shots, key=lambda name: (isinstance(name, str), name))))
        merged = self.model.merge_shots(
            [
                dict(shot, label=torch.tensor(label))
                for label, name in classes.items()
                for shot in shots[name]
            ]
        )
        left_out.warn("the examples")
        about = dict(
            shared=merged, bands=examples.bands, notes=tuple(left_out.lines("the examples"))
        )
        return self._support(classes, {label: {} for label in classes}, examples.paths, **about)

    def __call__(
        self,
        inputs: Images,
        support: Support | PathLike,
        *,
        batch_size: int = 1,
        out_file: PathLike | None = None,
        overwrite: bool = False,
        bands: Bands = None,
    ) -> dict[str, list]:
        """Classify images, or folders of them. See :meth:`stream` for the arguments.

        Returns:
            In ``predictions``, for each query its ``file``, ``pred_class``, ``pred_score``,
            ``pred_label`` (the key in ``support.classes``) and ``pred_scores`` in that order.
            A page of a stack, or a frame of a video, also has its ``page``.

        Raises:
            FewShotError: A query is unreadable. With ``out_file``, the rest are written first.
        """
        predictions, errors = [], []
        options: dict[str, Any] = dict(out_file=out_file, overwrite=overwrite, bands=bands)
        for result in self.stream(inputs, support, batch_size=batch_size, **options):
            if "error" not in result:
                predictions.append(result)
                continue
            errors.append(result["error"])
            if not out_file:
                break
        if errors:
            raise FewShotError(errors[0])
        return {"predictions": predictions, "visualization": []}

    def stream(
        self,
        inputs: Images | Queries,
        support: Support | PathLike,
        *,
        batch_size: int = 1,
        out_file: PathLike | None = None,
        overwrite: bool = False,
        bands: Bands = None,
    ) -> Generator[Prediction, None, None]:
        """Yield one prediction at a time. An unreadable query has only ``file`` and ``error``.

        Args:
            inputs: Images, stacks, videos, or folders of them.
            support: From :meth:`encode_support`, or a saved one.
            batch_size: Queries that pass the backbone together.
            out_file: Write a row for each query to this CSV or JSON file. A prediction that is
                there already, from the same file and settings, is read back and marked ``reused``.
            overwrite: Make every prediction anew, and drop the file's earlier rows.
            bands: As for :meth:`encode_support`. The default is what the examples were read with.
        """
        support = self.load_support(support)
        user, queries = self._user_of(support), self._queries(inputs, support, bands, batch_size)
        table = None
        if out_file:
            table = ResultTable(out_file, queries, [*support.sources, *user.sources], overwrite)
            table.plan(user._settings(support, queries), support.classes)
        prepared = user._prepared(queries, batch_size, table.results.earlier if table else None)
        results = user._results(prepared, support, table)
        return table.write(results) if table else (result for _, result in results)

    def _results(
        self, queries: Iterator[Prepared], support: Support, table: ResultTable | None
    ) -> Iterator[tuple[Query, Prediction]]:
        # Version 1 of the saved support kept each class's row by itself.
        rows = [each["classes"] for each in support.encoded.values() if each]
        merged = self._on_device(support.shared or {"classes": torch.cat(rows)})
        for query, entry, _ in queries:
            if entry:
                result = self._classify(query, entry.encoded, merged, support.classes)
            elif table and not query.error:
                result = table.earlier(query)
            else:
                result = {"file": query.file, "error": query.error}
            yield query, result | ({"page": query.page} if query.page else {})

    @torch.no_grad()
    def _classify(
        self, query: Query, features: Encoded, support: Encoded, classes: dict[int, Any]
    ) -> Prediction:
        outputs = self.model.compare([support], features)
        self._check_finite(query.name, outputs["logits"])
        (sample,) = self.model.postprocess(outputs)
        label, scores = int(sample.pred_label), sample.pred_score.tolist()
        return {
            "file": query.file,
            "pred_class": classes[label],
            "pred_score": scores[label],
            "pred_label": label,
            "pred_scores": scores,
        }
