"""Episodes from a table of which images show which class."""

from collections.abc import Mapping, Sequence

from mmfewshot_ext.structures import Episode, Item

from .randomness import EPISODE, cycled, generator


class EpisodeSampler:
    """An episode depends only on its seed and its index, and its images are all different.

    Args:
        members: The images of each class. Each class has enough of them.
        num_shots: Supports for each class.
    """

    def __init__(self, members: Mapping[int, Sequence[str]], num_shots: int):
        self.members = members
        self.num_shots = num_shots
        self.class_ids = sorted(members)
        places: dict[str, list[tuple[int, int]]] = {}
        for class_id in self.class_ids:
            for place, image in enumerate(members[class_id]):
                places.setdefault(image, []).append((class_id, place))
        self.places = [places[image] for image in sorted(places)]

    def by_query(self, seed: int, index: int) -> Episode:
        """Queries cycle through the images; each gets one of its classes and other images of it."""
        rng = generator(EPISODE, seed, index)
        choices = self.places[cycled(seed, index, len(self.places))]
        class_id, query = choices[rng.integers(len(choices))]
        images = self.members[class_id]
        others = rng.choice(len(images) - 1, self.num_shots, replace=False)
        supports = tuple(Item(class_id, images[other + (other >= query)]) for other in others)
        return Episode(supports, (Item(class_id, images[query]),), seed)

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
