"""A run of ``segment``: its options, and all that can be checked before there is a model."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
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
from mmfewshot_ext.labelling.output.saved_result import SavedResult
from mmfewshot_ext.labelling.processes import ProcessTeam
from mmfewshot_ext.labelling.queries import Query
from mmfewshot_ext.labelling.stream import Result, label_queries
from mmfewshot_ext.labelling.support import Support

from .examples import Examples
from .folder import ResultFolder, check_folder
from .given import given_maps, has_given
from .measures import Ruler, given_pixel_size
from .predictor import Predictor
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
        min_area: A smaller object does not count. It is in the unit of the tables' areas.
        split: Split touching objects, or never. The default is where the examples' touch.
        export: Any of "coco", "ids", "labelme" and "yolo", to write under ``out_dir``.
    """

    threshold: float | None = None
    overlays: bool = False
    out_dir: PathLike | None = None
    truth: Images | None = None
    pixel_size: float | Sequence[float] | None = None
    min_area: float | None = None
    split: bool | None = None
    export: str | Sequence[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        given_pixel_size(self.pixel_size)
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise FewShotError(f"The threshold must be from 0 to 1, not {self.threshold}")
        if self.min_area is not None and not self.min_area >= 0:
            raise FewShotError(f"The least area must be a number from 0, not {self.min_area}")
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
    """

    def __init__(
        self,
        inputs: Images,
        examples: Examples | Support,
        options: SegmentOptions,
        is_command: bool = False,
    ):
        super().__init__(inputs, examples, options, is_command)
        self.options, self._true_masks = options, None
        self._is_command = is_command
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
        ruler = Ruler.of(support, options.split, options.pixel_size, options.min_area or 0)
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
            answers = Answers(support, ruler, truth)
            folder = ResultFolder(self._folder, settings, about, answers)

        def attach(found: Segmentation, query: Query, size: Any) -> Segmentation:
            found.name, found.page, found.ruler = query.file, query.page, ruler.for_image(size)
            if picture := query.picture:
                found.preview = picture.pixels if options.overlays else None
                found.values = picture.values
                if picture.missing is not None and found.labels is not None:
                    found.labels[picture.missing] = 0
            return found

        def complete(result: Result) -> Segmentation:
            """The user's own mask comes first, but a score is always of the model's."""
            query, predicted, saved = result
            if query.error:
                found = Segmentation(query.file, error=query.error, page=query.page)
                if folder:
                    folder.add(query, found)
                return found
            size = query.picture.pixel_size if query.picture else None
            if predicted:
                ready.check_finite(query.name, torch.tensor(list(predicted.confidences.values())))
                found = attach(predicted, query, size)
            if folder and saved:
                try:
                    found = attach(folder.saved.read(saved), query, saved.values.get("pixel_size"))
                except FewShotError as error:  # a corrected label map that cannot be read
                    return Segmentation(query.file, error=str(error), page=query.page)
            elif given := given_maps(support.shared, query.checksum):
                found = replace(predicted, labels=given[0], parts=given[1], is_given=True)
            if truth:
                scored = predicted or found
                truth.add(query, scored)
                found.ious, found.error = scored.ious, scored.error
            if folder:
                folder.add(query, found)
            return found

        def must_predict(saved: SavedResult) -> bool:
            is_users = "is_given" in saved.values or (folder and folder.saved.is_corrected(saved))
            return bool(truth and is_users)

        journal, predict = folder.journal if folder else None, Predictor(support, threshold)
        # A score leaves out the pixels with no data, and a program may draw or measure any result.
        reads_all = bool(truth) or not self._is_command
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
            has_given(support.shared),
            must_predict,
        )

        def stream() -> Generator[Segmentation, None, dict[str, Any]]:
            if not folder:
                yield from map(complete, results)
                return {"truth": truth.summary()} if truth else {}
            with folder.journal.writing():
                yield from in_background(complete, results)
                return folder.finish()

        return stream()
