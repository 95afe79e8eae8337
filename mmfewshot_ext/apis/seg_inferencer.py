"""Segment your own images from a few examples."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from mmfewshot_ext.errors import FewShotError, some_of
from mmfewshot_ext.io.annotations import Annotations, Classes
from mmfewshot_ext.io.files import PathLike
from mmfewshot_ext.io.images import ImageLike, describe, read_image
from mmfewshot_ext.io.inputs import Annotation, Images, find_images, pair_masks
from mmfewshot_ext.io.shapes import from_boxes
from mmfewshot_ext.io.support import Support
from mmfewshot_ext.models.base import Entry
from mmfewshot_ext.models.segmentors.base import FewShotSegmentor
from mmfewshot_ext.registry import INFERENCERS
from mmfewshot_ext.structures import Encoded

from .inferencer import FewShotInferencer, Query
from .seg_results import ResultFolder, Segmentation


@INFERENCERS.register_module()
class FewShotSegInferencer(FewShotInferencer):
    """See :class:`FewShotInferencer` for the arguments.

    ::

        segment = FewShotSegInferencer()
        support = segment.encode_support(images=["a.jpg"], masks=["a.png"])
        labels = segment("b.jpg", support=support)["predictions"][0]

    An image or a mask is a path, a PIL image or an array in BGR order.
    """

    default_model = "dinov2-s_pascal-5i"
    model_type = FewShotSegmentor
    task = "segmentation"

    @torch.no_grad()
    def encode_support(
        self,
        images: Images,
        masks: Images | Sequence[Annotation] | None = None,
        *,
        boxes: Sequence[Any] | None = None,
        classes: Classes | None = None,
    ) -> Support:
        """Encode examples. An image is a negative example of each class that it lacks.

        Args:
            images: Images, or folders of them.
            masks: A mask or a LabelMe file for each image; or folders of those, a COCO file or
                a CSV file of boxes, which pair with the images by stem.
            boxes: In place of masks, for each image a list of (x1, y1, x2, y2) in pixels, or a
                dict of such lists by class.
            classes: Names for the masks' values 1, 2, ..., or a dict of names by value.
        """
        found = find_images(images)
        if (masks is None) == (boxes is None) or not found:
            raise FewShotError("A support needs images, and either masks or boxes")
        if boxes is not None:
            if len(boxes) != len(found):
                raise FewShotError(f"{len(found)} images need as many lists of boxes")
            masks = [from_boxes(each, f"boxes[{index}]") for index, each in enumerate(boxes)]
        paired = pair_masks(found, masks)
        annotations = Annotations(paired, classes)
        shots = [self._shots(image, annotations, index) for index, image in enumerate(found)]
        by_class = {}
        for label, name in annotations.classes.items():
            if not any(each.get(label) for each in shots):
                small = [annotations.sources[i] for i, each in enumerate(shots) if label in each]
                raise FewShotError(
                    f"The class {name} in {some_of(small, 3)} is too small for {self.name} to "
                    "see: crop the image closer to it"
                )
            own = [each[label if label in each else None] for each in shots]
            by_class[label] = [shot for shot in own if shot]
        encoded = self.model.merge_classes(by_class)
        files = [getattr(mask, "source", mask) for mask in paired]
        return self._support(annotations.classes, encoded, [*found, *files])

    def _shots(
        self, source: ImageLike, annotations: Annotations, index: int
    ) -> dict[int | None, Encoded]:
        """One image's shots by label, and under ``None`` its shot for the classes that it lacks.

        The shot of a class that is too small to see is empty: it is no negative either.
        """
        name = describe(source, f"images[{index}]")
        image, masks = read_image(source, name=name), {}
        for label, mask in annotations.read(index, (image.shape[0], image.shape[1]), name):
            loaded = self.pipeline({"img": image, "gt_seg_map": mask})
            masks[label] = loaded["gt_seg_map"]
        batch = torch.from_numpy(np.stack(list(masks.values()))).to(self.device)
        encoded = self.model.encode_shots(self.model.prepare([loaded["img"]]), batch)
        return {
            label: shot
            if label is None or (mask.eq(1).any() and self.model.shows_class(shot))
            else {}
            for label, mask, shot in zip(masks, batch, encoded, strict=True)
        }

    def notes(self, support: Support) -> list[str]:
        """What the model has to tell the user about the classes of a support, a line each."""
        remarks = {
            label: self.model.describe_support(each) for label, each in support.encoded.items()
        }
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
    ) -> dict[str, list]:
        """Segment images, or folders of them. See :meth:`stream` for the arguments.

        Returns:
            For each query, in ``predictions`` an H x W array of the labels in
            ``support.classes`` and 0, in ``confidences`` a dict by class name, and with
            ``return_vis``, in ``visualization`` an RGB overlay.

        Raises:
            FewShotError: A query is unreadable. With ``out_dir``, the rest are written first.
        """
        outputs: dict[str, list] = {"predictions": [], "confidences": [], "visualization": []}
        errors = []
        options: dict[str, Any] = dict(threshold=threshold, batch_size=batch_size, out_dir=out_dir)
        for result in self.stream(inputs, support, overlays=bool(return_vis or out_dir), **options):
            if result.error:
                errors.append(result.error)
                if not out_dir:
                    break
                continue
            outputs["predictions"].append(result.labels)
            outputs["confidences"].append(result.confidences)
            if return_vis:
                outputs["visualization"].append(result.overlay()[..., ::-1].copy())
        if errors:
            raise FewShotError(errors[0])
        return outputs

    def stream(
        self,
        inputs: Images,
        support: Support | PathLike,
        *,
        threshold: float | None = None,
        batch_size: int = 1,
        overlays: bool = False,
        out_dir: PathLike | None = None,
    ) -> Iterator[Segmentation]:
        """Yield one result at a time, holding no others. An unreadable query has an ``error``.

        Args:
            inputs: Images, or folders of them.
            support: From :meth:`encode_support`, or a saved one.
            threshold: A class with a lower confidence is left out. The default is the model's.
            batch_size: Queries that pass the backbone together.
            overlays: Keep what :meth:`Segmentation.overlay` needs, and write the overlays.
            out_dir: Write label maps and a summary here.
        """
        images, support = find_images(inputs), self.load_support(support)
        cut = self.model.threshold if threshold is None else threshold
        if not 0 <= cut <= 1:
            raise FewShotError(f"The threshold must be from 0 to 1, not {cut}")
        encoded, classes = self._on_device(support), support.classes
        results = (
            self._segment(query, features, encoded, classes, cut)
            for query, features in self._encoded_queries(images, batch_size, overlays)
        )
        if not out_dir:
            return results
        folder = ResultFolder(out_dir, images, [*support.sources, *self.sources])
        return folder.write(results, classes, {"model": self.name, "threshold": cut})

    @torch.no_grad()
    def _segment(
        self,
        query: Query,
        features: Encoded,
        supports: dict[int, Encoded],
        classes: dict[int, str],
        threshold: float,
    ) -> Segmentation:
        """A pixel goes to the class of the largest positive margin, or of the first name."""
        if query.error:
            return Segmentation(query.name, error=query.error)
        by_name = {label: supports[label] for label in sorted(classes, key=classes.__getitem__)}
        sample = self.model.predict(by_name, Entry(query.loaded, features), threshold)
        confidences = {name: sample.confidences[label] for label, name in classes.items()}
        self._check_finite(query.name, torch.tensor(list(confidences.values())))
        labels = sample.pred_sem_seg.data[0].cpu().numpy()
        return Segmentation(query.name, labels, confidences, query.preview)
