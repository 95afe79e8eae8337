"""Classify your own images from a few examples."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.files import PathLike
from mmfewshot_ext.io.images import describe, read_image
from mmfewshot_ext.io.inputs import Images, as_list, find_classes, find_images
from mmfewshot_ext.io.support import Support
from mmfewshot_ext.models.classifiers import FewShotClassifier
from mmfewshot_ext.registry import INFERENCERS
from mmfewshot_ext.structures import Encoded

from .inferencer import FewShotInferencer, Query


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
    def encode_support(self, images: Images, labels: Sequence[str | int] | None = None) -> Support:
        """Encode examples of two classes or more, whose numbers may differ.

        Args:
            images: Images or folders of them; with no ``labels``, a folder of class folders.
            labels: The class of each image or folder.
        """
        given = as_list(images)
        if labels is None and len(given) == 1 and isinstance(given[0], Path):
            where = str(given[0])
            given, labels = find_classes(where)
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
        files = []
        for index, (item, name) in enumerate(zip(given, names, strict=True)):
            for source in find_images([item]):
                image = read_image(source, name=describe(source, f"images[{index}]"))
                shots[name] += self.model.encode_loaded([self.pipeline({"img": image})], True)
                files.append(source)
        classes = dict(enumerate(sorted(shots, key=lambda name: (isinstance(name, str), name))))
        merged = self.model.merge_shots(
            [
                dict(shot, label=torch.tensor(label))
                for label, name in classes.items()
                for shot in shots[name]
            ]
        )
        encoded = {label: {"classes": merged["classes"][label, None]} for label in classes}
        return self._support(classes, encoded, files)

    def __call__(
        self, inputs: Images, support: Support | PathLike, *, batch_size: int = 1
    ) -> dict[str, list]:
        """Classify images, or folders of them.

        Returns:
            In ``predictions``, for each query its ``file``, ``pred_class``, ``pred_score``,
            ``pred_label`` (the key in ``support.classes``) and ``pred_scores`` in that order.

        Raises:
            FewShotError: A query is unreadable.
        """
        predictions = []
        for result in self.stream(inputs, support, batch_size=batch_size):
            if "error" in result:
                raise FewShotError(result["error"])
            predictions.append(result)
        return {"predictions": predictions, "visualization": []}

    def stream(
        self, inputs: Images, support: Support | PathLike, *, batch_size: int = 1
    ) -> Iterator[dict[str, Any]]:
        """Yield one prediction at a time. An unreadable query has only ``file`` and ``error``."""
        images, support = find_images(inputs), self.load_support(support)
        rows = [encoded["classes"] for encoded in self._on_device(support).values()]
        merged, classes = {"classes": torch.cat(rows)}, support.classes
        queries = self._encoded_queries(images, batch_size)
        return (self._classify(query, features, merged, classes) for query, features in queries)

    @torch.no_grad()
    def _classify(
        self, query: Query, features: Encoded, support: Encoded, classes: dict[int, Any]
    ) -> dict[str, Any]:
        if query.error:
            return {"file": query.name, "error": query.error}
        outputs = self.model.compare([support], features)
        self._check_finite(query.name, outputs["logits"])
        (sample,) = self.model.postprocess(outputs)
        label, scores = int(sample.pred_label), sample.pred_score.tolist()
        return {
            "file": query.name,
            "pred_class": classes[label],
            "pred_score": scores[label],
            "pred_label": label,
            "pred_scores": scores,
        }
