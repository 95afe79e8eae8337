"""Episodes from a table of which images show which class."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.structures import Episode, Item

from .randomness import EPISODE, cycled, generator


class Query(NamedTuple):
    """An image as a query of a class, and its place among that class's members if it is one."""

    class_id: int
    image: str
    place: int | None


class EpisodeSampler:
    """An episode depends only on its seed and its index, and its images are all different.

    Args:
        members: The images of each class. Each class has enough of them.
        num_shots: Supports for each class.
        cycle: What the queries of :meth:`by_query` take turns through. With ``"images"``, an
            image then gets one of its classes at random. With ``"classes"``, a class gets one of
            its images. ``"pairs"`` are all the pairs of a class and one of its images.
        only_queries: For each class, further images that may be its query but not its support.
            An image is left out if it is not a member of any class.

    Attributes:
        places: For each image, the classes that it may be a query of.
    """

    def __init__(
        self,
        members: Mapping[int, Sequence[str]],
        num_shots: int,
        cycle: str = "images",
        only_queries: Mapping[int, Sequence[str]] | None = None,
    ):
        self.members = members
        self.num_shots = num_shots
        self.class_ids = sorted(members)
        by_image: dict[str, list[Query]] = {}
        for class_id in self.class_ids:
            for place, image in enumerate(members[class_id]):
                by_image.setdefault(image, []).append(Query(class_id, image, place))
        for class_id, images in sorted((only_queries or {}).items()):
            for image in by_image.keys() & images:
                by_image[image].append(Query(class_id, image, None))
        self.places = [by_image[image] for image in sorted(by_image)]
        pairs = [query for queries in self.places for query in queries]
        if cycle == "images":
            self.turns = self.places
        elif cycle == "pairs":
            self.turns = [[query] for query in pairs]
        elif cycle == "classes":
            self.turns = [[q for q in pairs if q.class_id == c] for c in self.class_ids]
        else:
            raise FewShotError(f"cycle must be images, pairs or classes, not {cycle}")

    def by_query(self, seed: int, index: int) -> Episode:
        """The query whose turn it is, one of its classes, and other images of that class."""
        rng = generator(EPISODE, seed, index)
        choices = self.turns[cycled(seed, index, len(self.turns))]
        class_id, query, place = choices[rng.integers(len(choices))]
        images = self.members[class_id]
        others = rng.choice(len(images) - (place is not None), self.num_shots, replace=False)
        if place is not None:
            others += others >= place
        supports = tuple(Item(class_id, images[other]) for other in others.tolist())
        return Episode(supports, (Item(class_id, query),), seed)

    def by_classes(self, seed: int, index: int, num_ways: int, num_queries: int) -> Episode:
        """Random classes, with random supports and queries of each."""
        rng = generator(EPISODE, seed, index)
        supports: list[Item] = []
        queries: list[Item] = []
        for way in rng.choice(len(self.class_ids), num_ways, replace=False):
            class_id = self.class_ids[way]
            images = self.members[class_id]
            places = rng.choice(len(images), self.num_shots + num_queries, replace=False)
            items = [Item(class_id, images[place]) for place in places.tolist()]
            supports += items[: self.num_shots]
            queries += items[self.num_shots :]
        return Episode(tuple(supports), tuple(queries), seed)
