"""An episode names images. It holds no pixels."""

from typing import NamedTuple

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
