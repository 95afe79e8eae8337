"""Stored lists of episodes.

A file is a JSON list. A segmentation episode has ``class_id``, ``query`` and ``supports``. A
classification episode has ``classes``, each with ``class_id``, ``supports`` and ``queries``.
Either may have a ``seed`` and a ``version``, which is 1 if absent.
"""

from collections.abc import Sequence
from typing import Any

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.files import PathLike, check_replaceable, read_json, reading, write_json
from mmfewshot_ext.structures import Episode, Item

VERSION = 1


def read_episodes(path: PathLike) -> list[Episode]:
    entries = read_json(path)
    if not (entries and isinstance(entries, list) and all(isinstance(e, dict) for e in entries)):
        raise FewShotError(f"{path} is not an episode file: it must hold a list of episodes")
    with reading(path, "an episode file"):
        if any(int(entry.get("version", VERSION)) > VERSION for entry in entries):
            raise FewShotError(f"{path} was written by a newer mmfewshot_ext: upgrade to read it")
        return [_from_entry(entry) for entry in entries]


def check_episodes_output(path: PathLike) -> None:
    """Refuse a path that cannot be written, or that holds anything but an episode file."""
    check_replaceable(path, "an episode file", read_episodes)


def write_episodes(path: PathLike, episodes: Sequence[Episode]) -> None:
    """Store episodes. The only file that this replaces is an earlier episode file."""
    check_episodes_output(path)
    write_json(path, [dict(_to_entry(e), seed=e.seed, version=VERSION) for e in episodes])


def _from_entry(entry: dict[str, Any]) -> Episode:
    classes = entry.get("classes") or [dict(entry, queries=[entry["query"]])]

    def items(role: str) -> tuple[Item, ...]:
        if not all(isinstance(way[role], list) and way[role] for way in classes):
            raise ValueError(f"{role} must be a list of images")
        return tuple(Item(int(way["class_id"]), str(i)) for way in classes for i in way[role])

    return Episode(items("supports"), items("queries"), int(entry.get("seed", 0)))


def _to_entry(episode: Episode) -> dict[str, Any]:
    def images(items: Sequence[Item], class_id: int) -> list[str]:
        return [item.image for item in items if item.class_id == class_id]

    if len(episode.queries) == 1:
        class_id, query = episode.queries[0]
        return dict(class_id=class_id, query=query, supports=images(episode.supports, class_id))
    classes = [
        dict(class_id=c, supports=images(episode.supports, c), queries=images(episode.queries, c))
        for c in episode.class_ids
    ]
    return dict(classes=classes)
