"""Classify your own images from a few examples."""

from collections.abc import Sequence
from typing import Any

from mmfewshot_ext.io.files import PathLike
from mmfewshot_ext.io.images import Bands
from mmfewshot_ext.io.inputs import Images
from mmfewshot_ext.labelling.classify.check import confusion_of, verdict
from mmfewshot_ext.labelling.classify.examples import ClassExamples
from mmfewshot_ext.labelling.classify.job import ClassifyJob, ClassifyOptions
from mmfewshot_ext.labelling.classify.learning import learn
from mmfewshot_ext.labelling.job import Run
from mmfewshot_ext.labelling.support import Support
from mmfewshot_ext.models.classifiers import FewShotClassifier
from mmfewshot_ext.registry import INFERENCERS

from .inferencer import FewShotInferencer, collect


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

    def encode_support(
        self,
        images: Images | ClassExamples,
        labels: Sequence[str | int] | None = None,
        *,
        bands: Bands = None,
        slices: bool = False,
        check: bool = True,
    ) -> Support:
        """Encode examples of two classes or more, whose numbers may differ.

        Args:
            images: Images or folders of them; with no ``labels``, a folder of class folders.
            labels: The class of each image or folder. Every page of a stack is an example.
            bands: The three bands to read as red, green and blue, or one to read as grey, from 1.
            slices: Read the planes of a TIFF file as pages, and not as its colours or channels.
            check: Classify each example from the others. :meth:`notes` says what that found.
        """
        if not isinstance(images, ClassExamples):
            images = ClassExamples(images, labels, bands, slices)
        return self._support(images, **learn(self.model, self.pipeline, images, check))

    def notes(self, support: Support) -> list[str]:
        """Sentences for the user: what the self-check found, and which files were left out."""
        checked = verdict(confusion_of(support), support.classes) if support.check else []
        lines = [*checked, *support.notes]
        if self._user_of(support).model.protocol()["transductive"]:
            lines.append("This method is transductive: each class depends on the other queries too")
        return lines

    def __call__(self, inputs: Images, support: Support | PathLike, **options: Any) -> dict:
        """Classify images, or folders of them. The keywords are those of :meth:`stream`.

        Returns:
            In ``predictions``, for each query its ``file``, ``pred_class``, ``pred_score``,
            ``pred_label`` (the key in ``support.classes``) and ``pred_scores`` in that order.
            With a DINOv2 model, ``unlike`` says whether it is unlike the examples, which lowers
            its score. A page of a stack, or a frame of a video, also has its ``page``. Where there
            was a self-check, ``check`` has its ``accuracy`` in percent, its figures for the
            ``classes``, and its ``confusions``. With ``truth``, that key has the same figures.

        Raises:
            FewShotError: A query is unreadable. With an output, the rest are written first.
        """
        support = self.load_support(support)
        outputs: dict[str, Any] = {"predictions": [], "visualization": []}
        if checked := confusion_of(support):
            outputs["check"] = checked.summary()
        run = self.stream(inputs, support, **options)
        writes = options.get("out_file") or options.get("sort_into")
        return outputs | collect(
            run, lambda p: p.get("error"), outputs["predictions"].append, writes
        )

    def stream(self, inputs: Images, support: Support | PathLike, **options: Any) -> Run:
        """Yield one prediction at a time. An unreadable query has only ``file`` and ``error``.

        A transductive head gets all the queries before the first prediction, which then has
        ``transductive`` set.

        Args:
            inputs: Images, stacks, videos, or folders of them.
            support: From :meth:`encode_support`, or a saved one.
            options: See :class:`ClassifyOptions`.
        """
        support = self.load_support(support)
        return self.run(ClassifyJob(inputs, support, ClassifyOptions(**options)), support)
