"""A metric that does not depend on which process scored which episode."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from mmengine.dist import all_gather_object, is_main_process
from mmengine.evaluator import BaseMetric

from mmfewshot_ext.io.files import write_json
from mmfewshot_ext.structures import LoadedEpisode, with_samples

Record = dict[str, Any]


def as_array(pixels: dict[str, Any]) -> np.ndarray:
    """The H x W map in a ``PixelData`` that has been turned into a dict."""
    return pixels["data"][0].cpu().numpy()


def predicted_mask(sample: dict[str, Any]) -> np.ndarray:
    """Where the first query of an episode is predicted to show the class."""
    return as_array(sample["predictions"][0]["pred_sem_seg"]) > 0


class EpisodeMetric(BaseMetric):
    """Subclasses give :meth:`record` and ``compute_metrics``, which gets the records in order.

    :meth:`record` gets one episode as a dict. It has the fields of ``LoadedEpisode``, with its
    number as ``index``, and in ``predictions`` its queries' data samples, which mmengine turns
    into dicts. A classifier's has ``pred_label``. For a segmentor's, ``predicted_mask(sample)``
    gives a boolean array.

    Args:
        records_file: Also write the records here, as JSON. Paired comparisons read them.
    """

    default_prefix = ""

    def __init__(self, records_file: str | None = None):
        super().__init__()
        self.records_file = records_file

    @abstractmethod
    def record(self, sample: dict[str, Any]) -> Record:
        """The few plain numbers that the scores need of one episode."""

    def process(self, data_batch: Sequence[LoadedEpisode], data_samples: Sequence[dict]) -> None:
        for loaded, predictions in with_samples(data_batch, data_samples):
            sample = dict(loaded._asdict(), index=loaded.number, predictions=predictions)
            place = dict(index=loaded.number, seed=loaded.episode.seed)
            self.results.append(self.record(sample) | place)

    def evaluate(self, size: int) -> dict[str, Any]:
        records = [record for part in all_gather_object(self.results) for record in part]
        records.sort(key=lambda record: record["index"])
        self.results.clear()
        if self.records_file and is_main_process():
            write_json(self.records_file, records, indent=None)
        return self.compute_metrics(records)
