"""Segment your own images from a few examples."""

from collections.abc import Generator, Sequence
from typing import Any

from mmfewshot_ext.io.annotations.naming import Classes
from mmfewshot_ext.io.files import PathLike
from mmfewshot_ext.io.images import Bands
from mmfewshot_ext.io.inputs import Images
from mmfewshot_ext.labelling.segment.examples import Examples
from mmfewshot_ext.labelling.segment.job import SegmentJob, SegmentOptions
from mmfewshot_ext.labelling.segment.learning import learn
from mmfewshot_ext.labelling.segment.result import Segmentation
from mmfewshot_ext.labelling.support import Support
from mmfewshot_ext.models.segmentors.base import FewShotSegmentor
from mmfewshot_ext.registry import INFERENCERS

from .inferencer import FewShotInferencer, collect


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
        slices: bool = False,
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
            negatives: Images that an export lists with no annotation, and unpainted slices of a
                stack, are negative examples.
            stored_pixels: The masks were drawn before the images' EXIF rotation.
            bands: The three bands to read as red, green and blue, or one to read as grey, from 1.
            slices: Read the planes of a TIFF file as pages, and not as its colours or channels.
            size: For the default model, the side at which images are read, or "auto".
            check: Predict each example from the others. The result is the support's ``check``.
        """
        reading: dict[str, Any] = dict(instances=instances, negatives=negatives, bands=bands)
        reading.update(boxes=boxes, classes=classes, stored_pixels=stored_pixels, slices=slices)
        examples = images if isinstance(images, Examples) else Examples(images, masks, **reading)
        model = self.model if size is None else self.model.reading_at(size)
        return self._support(examples, **learn(model, self.pipeline, examples, check))

    def notes(self, support: Support) -> list[str]:
        """What the model has to tell the user about a support and its classes, a line each."""
        model = self._user_of(support).model
        remarks = {label: model.describe_support(each) for label, each in support.encoded.items()}
        lines = [f"{support.classes[label]} {text}" for label, text in remarks.items() if text]
        if size := model.size_of(next(iter(support.encoded.values()))):
            lines.append(f"Size: images are read at {size} pixels a side")
        return lines

    def __call__(
        self,
        inputs: Images,
        support: Support | PathLike,
        *,
        return_vis: bool = False,
        **options: Any,
    ) -> dict[str, Any]:
        """Segment images, or folders of them. The other keywords are those of :meth:`stream`.

        Returns:
            For each query, in ``predictions`` an H x W array of the labels in
            ``support.classes`` and 0, in ``confidences`` a dict by class name, in ``objects``
            each object's measures, in ``ids`` an H x W array of those objects' numbers, and with
            ``return_vis``, in ``visualization`` an RGB overlay.
            With ``truth``, the key ``truth`` has the score of all queries, as in ``summary.json``.

        Raises:
            FewShotError: A query or its true mask is unreadable. With ``out_dir``, the rest are
                written first.
        """
        keys = "predictions", "confidences", "objects", "ids", "visualization"
        outputs: dict[str, Any] = {key: [] for key in keys}

        def take(result: Segmentation) -> None:
            outputs["predictions"].append(result.labels)
            outputs["confidences"].append(result.confidences)
            outputs["objects"].append(result.objects())
            outputs["ids"].append(result.ids())
            if return_vis:
                outputs["visualization"].append(result.overlay()[..., ::-1].copy())

        writes = bool(options.get("out_dir"))
        options["overlays"] = return_vis or options.get("overlays", writes)
        run = self.stream(inputs, support, **options)
        return outputs | collect(run, lambda result: result.error, take, writes)

    def stream(
        self, inputs: Images, support: Support | PathLike, **options: Any
    ) -> Generator[Segmentation, None, Any]:
        """Yield one result at a time, holding no others. An unreadable query has an ``error``.

        Args:
            inputs: Images, stacks, videos, or folders of them.
            support: From :meth:`encode_support`, or a saved one.
            options: See :class:`SegmentOptions`.
        """
        support = self.load_support(support)
        job = SegmentJob(inputs, support, SegmentOptions(**options))
        return self.run(job, support)
