"""A run of ``segment``: its options, and all that can be checked before there is a model."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from mmfewshot_ext.engine.inference import ReadyModel
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.files import PathLike
from mmfewshot_ext.io.inputs import Images
from mmfewshot_ext.labelling.background import in_background
from mmfewshot_ext.labelling.job import Job, Options
from mmfewshot_ext.labelling.not_queries import GivenFiles, leave_out_masks
from mmfewshot_ext.labelling.output import version_1
from mmfewshot_ext.labelling.processes import ProcessTeam
from mmfewshot_ext.labelling.stream import Result, label_queries
from mmfewshot_ext.labelling.support import Support

from .examples import Examples
from .folder import ResultFolder, check_folder
from .measures import Ruler, given_pixel_size
from .predictor import Predictor
from .remembered_measures import Measured
from .result import Segmentation
from .tables import Answers
from .true_masks import TrueMasks
from .truth import TruthScore


@dataclass(frozen=True, kw_only=True)
class SegmentOptions(Options):
    """The keywords of :meth:`FewShotSegInferencer.stream`, beside those of :class:`Options`.

    Args:
        threshold: A class with a lower confidence is left out. The default is the model's.
        overlays: Keep what :meth:`Segmentation.overlay` needs, and write the overlays.
        out_dir: Write label maps here and, after the last one, the tables and the report.
            Results that are there already, from the same image and settings, are read back.
        truth: Masks of some or all queries, in any form that the examples' can have.
        pixel_size: A pixel's side in your units, or its width and height, for lengths and areas.
            The default is what each file states, or else 1.
        split: Split touching objects, or never. The default is where the examples' touch.
        export: Any of "coco", "labelme" and "yolo", to write under ``out_dir``.
    """

    threshold: float | None = None
    overlays: bool = False
    out_dir: PathLike | None = None
    truth: Images | None = None
    pixel_size: float | Sequence[float] | None = None
    split: bool | None = None
    export: str | Sequence[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        given_pixel_size(self.pixel_size)
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise FewShotError(f"The threshold must be from 0 to 1, not {self.threshold}")
        if self.export and not self.out_dir:
            raise FewShotError("Exports are written to a folder: give out_dir too")


class SegmentJob(Job):
    """The queries, their true masks and the output folder, all checked. It writes nothing yet.

    Args:
        inputs: Images, stacks, videos, or folders of them.
        examples: The examples, or their support.
        options: What to do.
        is_command: A command made it. Its true masks never pair with the queries by their order,
            and it draws no result that is read back.
        measured: The measures that earlier calls have taken.
    """

    def __init__(
        self,
        inputs: Images,
        examples: Examples | Support,
        options: SegmentOptions,
        is_command: bool = False,
        measured: Measured | None = None,
    ):
        super().__init__(inputs, examples, options, is_command)
        self.options, self._true_masks = options, None
        self._is_command, self._measured = is_command, measured or Measured()
        if options.truth is not None:
            self._true_masks = TrueMasks(
                self.queries, options.truth, examples, in_order=not is_command
            )
            true_files = GivenFiles.of(options.truth, self._true_masks.files)
            leave_out_masks(self.queries, true_files, "true masks")
            self.files_read += true_files.used
        self._folder = check_folder(self.queries, self.files_read, options)

    def run(
        self, ready: ReadyModel, team: ProcessTeam | None, support: Support
    ) -> Generator[Segmentation, None, dict[str, Any]]:
        """Yield each query's result once it is written, and then return the summary."""
        options, queries = self.options, self.queries
        threshold = ready.model.threshold if options.threshold is None else options.threshold
        ruler = Ruler.of(support, options.split, options.pixel_size)
        truth = TruthScore(self._true_masks, queries, support) if self._true_masks else None
        folder = None
        if self._folder:
            reading = queries.bands, queries.slices, support.look
            details = support.checksum(), reading, float(threshold), options.overlays
            former = version_1.settings(ready, support, queries.bands, threshold=float(threshold))
            settings = [ready.digest_of_run(*details)]
            if not (support.look or queries.slices):
                settings += [f"{text} overlays={options.overlays}" for text in former]
            about = {"model": ready.name, "threshold": threshold}
            answers = Answers(support, ruler, truth, self._measured)
            folder = ResultFolder(self._folder, settings, about, answers)

        def complete(result: Result) -> Segmentation:
            query, found = result.query, result.prediction
            if found:
                ready.check_finite(query.name, torch.tensor(list(found.confidences.values())))
            elif folder and result.saved:
                found = folder.read_back(result.saved)
            else:
                found = Segmentation(query.file, error=query.error)
            found.name, found.page = query.file, query.page
            picture = query.picture
            stated = result.saved.values.get("pixel_size") if result.saved else None
            found.ruler = ruler.for_image(picture.pixel_size if picture else stated)
            if picture and options.overlays:
                found.preview = picture.pixels
            if picture and picture.missing is not None:
                found.labels[picture.missing] = 0
            if folder:
                folder.add(query, found)
            if truth and found.labels is not None:
                truth.add(query, found)
            return found

        journal, predict = folder.journal if folder else None, Predictor(support, threshold)
        # A score leaves out the pixels with no data, and a program may draw any result.
        reads_all = bool(truth) or (options.overlays and not self._is_command)
        results = label_queries(
            ready,
            team,
            queries,
            predict,
            options.batch_size,
            journal,
            support.look,
            options.overlays,
            reads_all,
        )

        def stream() -> Generator[Segmentation, None, dict[str, Any]]:
            if not folder:
                yield from map(complete, results)
                return {"truth": truth.summary()} if truth else {}
            with folder.journal.writing():
                yield from in_background(complete, results)
                return folder.finish()

        return stream()
