"""An episode, which names images and holds no pixels, and an episode that has been loaded."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

IGNORE = 255
"""The label of pixels that count in no loss and no score."""


class Item(NamedTuple):
    """An image as an example of one class."""

    class_id: int
    image: str


class Episode(NamedTuple):
    """Supports and queries, each grouped by class, and the seed that drew them."""

    supports: tuple[Item, ...]
    queries: tuple[Item, ...]
    seed: int = 0

    @property
    def class_ids(self) -> list[int]:
        return list(dict.fromkeys(item.class_id for item in self.supports))

    def labels(self, items: tuple[Item, ...]) -> list[int]:
        """Each item's class as its place, from 0, among this episode's classes."""
        places = {class_id: place for place, class_id in enumerate(self.class_ids)}
        return [places[item.class_id] for item in items]


class LoadedEpisode(NamedTuple):
    """What hooks and metrics get in ``data_batch``, one for each episode of a test's step.

    Attributes:
        number: Its place in the test's list of episodes.
        episode: Which images it has.
        supports: What the test pipeline made of each support.
        queries: Likewise. The step's data samples follow the queries, episode by episode.
        control: If a metric asks for it, the sample predicted from a support of the wrong class.
    """

    number: int
    episode: Episode
    supports: list[dict[str, Any]]
    queries: list[dict[str, Any]]
    control: Any = None


def with_samples(
    batch: Sequence[LoadedEpisode], samples: Sequence[Any]
) -> Iterator[tuple[LoadedEpisode, list[Any]]]:
    """Each episode of a test's step, with the data samples of its own queries."""
    remaining = iter(samples)
    for loaded in batch:
        yield loaded, list(itertools.islice(remaining, len(loaded.queries)))
