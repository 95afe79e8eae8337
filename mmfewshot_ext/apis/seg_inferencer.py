"""Segment your own images from a few examples."""

import copy
import functools
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import torch

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.annotations.naming import Classes
from mmfewshot_ext.io.files import PathLike
from mmfewshot_ext.io.images import Bands
from mmfewshot_ext.io.inputs import Images
from mmfewshot_ext.labelling.queries import Queries, Query
from mmfewshot_ext.labelling.segment.examples import Examples
from mmfewshot_ext.labelling.segment.folder import ResultFolder, Segmentation
from mmfewshot_ext.labelling.segment.learning import by_name, learn
from mmfewshot_ext.labelling.segment.measures import Ruler
from mmfewshot_ext.labelling.segment.predictor import Predictor
from mmfewshot_ext.labelling.segment.remembered_measures import Measured
from mmfewshot_ext.labelling.segment.tables import Answers
from mmfewshot_ext.labelling.segment.truth import TruthScore
from mmfewshot_ext.labelling.support import Support
from mmfewshot_ext.models.fitted import FittedSegmentor
from mmfewshot_ext.models.segmentors.base import FewShotSegmentor
from mmfewshot_ext.registry import INFERENCERS

from .inferencer import FewShotInferencer, Prepared


@INFERENCERS.register_module()
class FewShotSegInferencer(FewShotInferencer):
    """See :class:`FewShotInferencer` for the arguments.

    ::

        segment = FewShotSegInferencer()
        support = segment.encode_support(images=["a.jpg"], masks=["a.png"])
        labels = segment("b.jpg", support=support)["predictions"][0]

    An image or a mask is a path, a PIL image or an array in BGR order.
    """

    default_model = "segment_dinov2-s"
    model_type = FewShotSegmentor
    task = "segmentation"

    @torch.no_grad()
    def encode_support(
        self,
        images: Images | Examples,
        masks: Images | None = None,
        *,
        boxes: Sequence[Any] | None = None,
        classes: Classes | None = None,
        instances: bool = False,
        negatives: bool = False,
        stored_pixels: bool = False,
        bands: Bands = None,
        size: int | str | None = None,
        check: bool = True,
    ) -> Support:
        """Encode examples. An image is a negative example of each class that it lacks.

        Whatever is left out raises a ``LeftOutWarning``, and is in the support's ``notes``.

        Args:
            images: Images, or folders of them.
            masks: A mask or an annotation file for each image; or folders of those, a COCO file,
                a YOLO ``data.yaml`` or a CSV file of boxes, which pair with the images by name.
            boxes: In place of masks, for each image a list of (x1, y1, x2, y2) in pixels, or a
                dict of such lists by class.
            classes: Names for the masks' values 1, 2, ..., or a dict of names by value or colour.
            instances: Each value of a mask is one object, and all are of one class.
            negatives: Images that an export lists with no annotation are negative examples.
            stored_pixels: The masks were drawn before the images' EXIF rotation.
            bands: The three bands to read as red, green and blue, or one to read as grey, from 1.
            size: For the default model, the side at which images are read, or "auto".
            check: Predict each example from the others. The result is the support's ``check``.
        """
        reading: dict[str, Any] = dict(instances=instances, negatives=negatives, bands=bands)
        reading.update(boxes=boxes, classes=classes, stored_pixels=stored_pixels)
        examples = images if isinstance(images, Examples) else Examples(images, masks, **reading)
        learned = learn(self._reading_at(size), self.pipeline, examples, check)._asdict()
        examples.left_out.warn("the examples")
        about = dict(bands=examples.bands, origins=examples.origins, notes=tuple(examples.notes()))
        learned.update(about, convention=examples.convention, stamps=examples.stamps)
        return self._support(examples.classes, inputs=examples.files, **learned)

    def _reading_at(self, size: int | str | None) -> FewShotSegmentor:
        """The model, or a view of it that reads examples at another size."""
        if size is None:
            return self.model
        if not isinstance(self.model, FittedSegmentor):
            raise FewShotError(f"{self.name} reads images at the size in its config: drop --size")
        model = copy.copy(self.model)
        model.size = size
        return model

    def notes(self, support: Support) -> list[str]:
        """What the model has to tell the user about the classes of a support, a line each."""
        model = self._user_of(support).model
        remarks = {label: model.describe_support(each) for label, each in support.encoded.items()}
        return [f"{support.classes[label]} {text}" for label, text in remarks.items() if text]

    def __call__(
        self,
        inputs: Images,
        support: Support | PathLike,
        *,
        threshold: float | None = None,
        batch_size: int = 1,
        return_vis: bool = False,
        out_dir: PathLike | None = None,
        overwrite: bool = False,
        bands: Bands = None,
        truth: Images | None = None,
        pixel_size: float | None = None,
        split: bool | None = None,
        export: str | Sequence[str] | None = None,
    ) -> dict[str, Any]:
        """Segment images, or folders of them. See :meth:`stream` for the arguments.

        Returns:
            For each query, in ``predictions`` an H x W array of the labels in
            ``support.classes`` and 0, in ``confidences`` a dict by class name, in ``objects``
            each object's measures, and with ``return_vis``, in ``visualization`` an RGB overlay.
            With ``truth``, the key ``truth`` has the score of all queries, as in ``summary.json``.

        Raises:
            FewShotError: A query is unreadable. With ``out_dir``, the rest are written first.
        """
        keys = "predictions", "confidences", "objects", "visualization"
        outputs: dict[str, Any] = {key: [] for key in keys}
        support, queries, errors = self.load_support(support), Queries(inputs, bands), []
        score = None if truth is None else TruthScore(queries, truth, support)
        options: dict[str, Any] = dict(threshold=threshold, batch_size=batch_size, out_dir=out_dir)
        options.update(overlays=bool(return_vis or out_dir), overwrite=overwrite)
        options.update(truth=score, pixel_size=pixel_size, split=split, export=export)
        for result in self.stream(queries, support, **options):
            if result.error:
                errors.append(result.error)
                if not out_dir:
                    break
                continue
            outputs["predictions"].append(result.labels)
            outputs["confidences"].append(result.confidences)
            outputs["objects"].append(result.objects())
            if return_vis:
                outputs["visualization"].append(result.overlay()[..., ::-1].copy())
        if errors:
            raise FewShotError(errors[0])
        return outputs | ({"truth": score.summary()} if score else {})

    def stream(
        self,
        inputs: Images | Queries,
        support: Support | PathLike,
        *,
        threshold: float | None = None,
        batch_size: int = 1,
        overlays: bool = False,
        out_dir: PathLike | None = None,
        overwrite: bool = False,
        bands: Bands = None,
        truth: Images | TruthScore | None = None,
        pixel_size: float | None = None,
        split: bool | None = None,
        export: str | Sequence[str] | None = None,
    ) -> Generator[Segmentation, None, None]:
        """Yield one result at a time, holding no others. An unreadable query has an ``error``.

        Args:
            inputs: Images, stacks, videos, or folders of them.
            support: From :meth:`encode_support`, or a saved one.
            threshold: A class with a lower confidence is left out. The default is the model's.
            batch_size: Queries that pass the backbone together.
            overlays: Keep what :meth:`Segmentation.overlay` needs, and write the overlays.
            out_dir: Write label maps here and, after the last one, the tables and the report.
                Results that are there already, from the same file and settings, are read back.
            overwrite: Make every result and table anew, and replace results that are in the way.
            bands: As for :meth:`encode_support`. The default is what the examples were read with.
            truth: Masks of some or all queries, in any form that the examples' can have.
            pixel_size: The side of a pixel in your units, for lengths and areas.
            split: Split touching objects, or never. The default is where the examples' touch.
            export: Any of "coco", "labelme" and "yolo", to write under ``out_dir``.
        """
        support = self.load_support(support)
        user, queries = self._user_of(support), self._queries(inputs, support, bands, batch_size)
        cut = user.model.threshold if threshold is None else threshold
        if not 0 <= cut <= 1:
            raise FewShotError(f"The threshold must be from 0 to 1, not {cut}")
        if export and not out_dir:
            raise FewShotError("Exports are written to a folder: give out_dir too")
        if not (truth is None or isinstance(truth, TruthScore)):
            truth = TruthScore(queries, truth, support)
        ruler = Ruler.of(support, split, pixel_size)
        folder, answers = None, Answers(support, ruler, truth, self._measured)
        if out_dir:
            read = [*support.sources, *user.sources, *(truth.masks.files if truth else ())]
            folder = ResultFolder(out_dir, queries, read, overlays, overwrite, export)
            settings = user._settings(support, queries, threshold=float(cut))
            folder.plan(settings, {"model": user.name, "threshold": cut}, answers)
        is_done = folder.results.earlier if folder else None
        finish = Predictor(by_name(support.encoded, support.classes), cut)
        prepared = user._prepared(queries, batch_size, is_done, overlays, finish)
        results = user._results(prepared, answers, folder)
        return folder.write(results) if folder else (result for _, result in results)

    @functools.cached_property
    def _measured(self) -> Measured:
        return Measured()

    def _results(
        self, queries: Iterator[Prepared], answers: Answers, folder: ResultFolder | None
    ) -> Iterator[tuple[Query, Segmentation]]:
        for query, found, preview in queries:
            if found:
                named = {name: found.confidences[k] for k, name in answers.support.classes.items()}
                self._check_finite(query.name, torch.tensor(list(named.values())))
                result = Segmentation(query.file, found.labels, named)
                result.uncertainty, result.descriptor = found.uncertainty, found.descriptor
            elif folder and not query.error:
                result = folder.earlier(query)
            else:
                result = Segmentation(query.file, error=query.error)
            result.page, result.preview, result.ruler = query.page, preview, answers.ruler
            if answers.truth and result.labels is not None:
                result.ious = answers.truth.add(query, result.labels)
            yield query, result
