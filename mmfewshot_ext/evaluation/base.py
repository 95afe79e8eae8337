"""A metric that does not depend on which process scored which episode."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from mmengine.dist import all_gather_object, is_main_process
from mmengine.evaluator import BaseMetric

from mmfewshot_ext.io.files import write_json

Record = dict[str, Any]


class EpisodeMetric(BaseMetric):
    """Subclasses give :meth:`record` and ``compute_metrics``, which gets the records in order.

    A sample is what the model's ``predict_episode`` returned, with the ``episode``, its
    ``index``, and its loaded ``supports`` and ``queries``.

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

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            seed = sample["episode"].seed
            self.results.append(dict(self.record(sample), index=sample["index"], seed=seed))

    def evaluate(self, size: int) -> dict[str, Any]:
        records = [record for part in all_gather_object(self.results) for record in part]
        records.sort(key=lambda record: record["index"])
        self.results.clear()
        if self.records_file and is_main_process():
            write_json(self.records_file, records, indent=None)
        return self.compute_metrics(records)
