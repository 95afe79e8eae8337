"""Which exports of an earlier run stay, because a user has corrected a part of them."""

from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath

from mmfewshot_ext.errors import some_of
from mmfewshot_ext.io.own_files import OwnFiles

from .formats import EXPORTERS, FOLDER, PICTURE, Exporter, yolo_labels

_ANNOTATIONS = (".json", ".txt", ".yaml")


def review_exports(
    files: OwnFiles, exporters: Iterable[type[Exporter]], is_input: Callable[[Path], bool]
) -> tuple[list[str], list[str]]:
    """Decide what becomes of the exports that a folder holds. Nothing is changed yet.

    An export that this run does not write stays whole, with its pictures, if a file in it is the
    user's: one that they changed or added, or that this run reads. In an export that is written
    again, such a file keeps its own pictures.

    Returns:
        The files that stay, and sentences on what is kept and what is removed.
    """
    asked = {_part(each.files[0]) for each in exporters}
    formats = {_part(exporter.files[0]): name for name, exporter in EXPORTERS.items()}
    parts: dict[str, list[str]] = {part: [] for part in (*formats, _part(PICTURE))}
    for path in sorted((files.folder / FOLDER).rglob("*")):
        name = path.relative_to(files.folder).as_posix()
        if path.is_file() and _part(name) in parts:
            parts[_part(name)].append(name)

    def is_users(name: str) -> bool:
        is_annotation = name.endswith(_ANNOTATIONS) and not PurePosixPath(name).match(".*")
        return is_annotation and (is_input(files.folder / name) or not files.owns(name))

    kept, notes, pictures = [], [], parts[_part(PICTURE)]
    for part, names in parts.items():
        users = list(filter(is_users, names))
        if part in asked:
            stems = set(map(_stem, users))
            # A label file's own name does not give its picture's, under a sub-folder "images".
            corrected = set(users)
            stems |= {
                _stem(name) for name, label in yolo_labels(names).items() if label in corrected
            }
            kept += [name for name in (*names, *pictures) if _stem(name) in stems]
        elif users:
            kept += names + pictures
            notes.append(
                f"Kept {part} as it was, with its pictures, since you have changed, added or used "
                + some_of(users, 3)
            )
        elif part in formats and any(map(files.owns, names)):
            notes.append(f"Removed {part}: add --export {formats[part]} to write it again")
    return kept, notes


def _part(name: str) -> str:
    """The file or folder directly under ``export`` that a file belongs to."""
    return "/".join(name.split("/")[:2])


def _stem(name: str) -> str:
    """The stem of the image that an exported file is about."""
    folders = 3 if name.startswith(f"{FOLDER}/yolo/") else 2
    return name.split("/", folders)[-1].rpartition(".")[0]
