"""Segment your own images from a few examples."""

from collections.abc import Generator, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from mmfewshot_ext.errors import FewShotError, some_of
from mmfewshot_ext.io.examples import Example, Examples
from mmfewshot_ext.io.files import PathLike
from mmfewshot_ext.io.images import Bands
from mmfewshot_ext.io.inputs import Images, LeftOut
from mmfewshot_ext.io.naming import Classes
from mmfewshot_ext.io.queries import Queries, Query
from mmfewshot_ext.io.support import Support
from mmfewshot_ext.models.segmentors.base import FewShotSegmentor
from mmfewshot_ext.registry import INFERENCERS
from mmfewshot_ext.structures import Encoded

from .inferencer import FewShotInferencer, Prepared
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
        images: Images | Examples,
        masks: Images | None = None,
        *,
        boxes: Sequence[Any] | None = None,
        classes: Classes | None = None,
        instances: bool = False,
        negatives: bool = False,
        stored_pixels: bool = False,
        bands: Bands = None,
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
        """
        reading: dict[str, Any] = dict(instances=instances, negatives=negatives, bands=bands)
        reading.update(boxes=boxes, classes=classes, stored_pixels=stored_pixels)
        examples = images if isinstance(images, Examples) else Examples(images, masks, **reading)
        encoded = self._encode_examples(examples)
        examples.left_out.warn("the examples")
        about = dict(bands=examples.bands, origins=examples.origins, notes=tuple(examples.notes()))
        return self._support(examples.classes, encoded, examples.files, **about)

    def _encode_examples(self, examples: Examples) -> dict[int, Encoded]:
        """Every class's support. Only one example's pixels are in memory at a time."""
        by_class: dict[int, list[Encoded]] = {label: [] for label in examples.classes}
        seen, too_small = set(), LeftOut()
        for index in range(len(examples)):
            example = examples[index]
            shots = self._shots(example, len(by_class))
            for label, name in examples.classes.items():
                if label not in shots:
                    by_class[label].append(shots[None])
                elif shots[label]:
                    by_class[label].append(shots[label])
                    seen.add(label)
                else:
                    too_small.add(name, example.source)
                    examples.left_out.add(f"{name} is too small to use there", example.name)
            del example
        for label, name in examples.classes.items():
            if label not in seen:
                raise FewShotError(
                    f"The class {name} in {some_of(too_small.get(name, ()), 3)} is too small for "
                    f"{self.name} to see: crop the image closer to it, or leave it out of --classes"
                )
        return self.model.merge_classes(by_class)

    def _shots(self, example: Example, num_classes: int) -> dict[int | None, Encoded]:
        """One image's shots by label, and under ``None`` its shot for the classes that it lacks.

        The shot of a class that is too small to see is empty: it is no negative either.
        """
        shown, masks = example.annotation.labels, {}
        for label in [*shown, None] if len(shown) < num_classes else shown:
            mask = example.annotation.mask(label)
            loaded = self.pipeline({"img": example.image, "gt_seg_map": mask})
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
        options.update(overlays=bool(return_vis or out_dir), overwrite=overwrite, bands=bands)
        for result in self.stream(inputs, support, **options):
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
        inputs: Images | Queries,
        support: Support | PathLike,
        *,
        threshold: float | None = None,
        batch_size: int = 1,
        overlays: bool = False,
        out_dir: PathLike | None = None,
        overwrite: bool = False,
        bands: Bands = None,
    ) -> Generator[Segmentation, None, None]:
        """Yield one result at a time, holding no others. An unreadable query has an ``error``.

        Args:
            inputs: Images, stacks, videos, or folders of them.
            support: From :meth:`encode_support`, or a saved one.
            threshold: A class with a lower confidence is left out. The default is the model's.
            batch_size: Queries that pass the backbone together.
            overlays: Keep what :meth:`Segmentation.overlay` needs, and write the overlays.
            out_dir: Write label maps and a summary here. Results that are there already, from
                the same file and settings, are read back and not made again.
            overwrite: Make every result anew, and replace earlier results that are in the way.
            bands: As for :meth:`encode_support`. The default is what the examples were read with.
        """
        support = self.load_support(support)
        user, queries = self._user_of(support), self._queries(inputs, support, bands, batch_size)
        cut = user.model.threshold if threshold is None else threshold
        if not 0 <= cut <= 1:
            raise FewShotError(f"The threshold must be from 0 to 1, not {cut}")
        folder = None
        if out_dir:
            read = [*support.sources, *user.sources]
            folder = ResultFolder(out_dir, queries, read, overlays, overwrite)
            settings = user._settings(support, queries, threshold=float(cut))
            folder.plan(settings, support.classes, {"model": user.name, "threshold": cut})
        is_done = folder.results.earlier if folder else None
        prepared = user._prepared(queries, batch_size, is_done, overlays)
        results = user._results(prepared, support, cut, folder)
        return folder.write(results) if folder else (result for _, result in results)

    def _results(
        self,
        queries: Iterator[Prepared],
        support: Support,
        threshold: float,
        folder: ResultFolder | None,
    ) -> Iterator[tuple[Query, Segmentation]]:
        # Where two classes have the same margin, the pixel goes to the first name.
        by_name = sorted(support.classes, key=support.classes.__getitem__)
        supports = {label: self._on_device(support.encoded[label]) for label in by_name}
        for query, entry, preview in queries:
            if entry:
                with torch.no_grad():
                    sample = self.model.predict(supports, entry, threshold)
                confidences = {name: sample.confidences[k] for k, name in support.classes.items()}
                self._check_finite(query.name, torch.tensor(list(confidences.values())))
                labels = sample.pred_sem_seg.data[0].cpu().numpy()
                result = Segmentation(query.file, labels, confidences)
                del sample, entry
            elif folder and not query.error:
                result = folder.earlier(query)
            else:
                result = Segmentation(query.file, error=query.error)
            result.page, result.preview = query.page, preview
            yield query, result
