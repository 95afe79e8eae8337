"""What the files of each query's result are called."""

import re
from collections.abc import Mapping
from pathlib import Path, PurePath, PurePosixPath

from mmfewshot_ext.io.inputs import comparable
from mmfewshot_ext.labelling.queries import Queries


def choose_names(queries: Queries, earlier: Mapping[int, str]) -> list[str]:
    """Where each input's results go in the folder, without a suffix.

    That is the input's place under its folder of queries, with -2, -3, ... if another input has
    the name in any letter case. A stack's name is a folder for its pages, so it also gives way to
    a sub-folder of the queries.

    Args:
        queries: The inputs.
        earlier: The names that some inputs' results have already, by the inputs' places.
    """
    names = []
    for index, (source, _, place, _) in enumerate(queries.inputs):
        file = PurePath(source.name if isinstance(source, Path) else f"{index:08}")
        names.append(earlier.get(index) or ((place or file).parent / file.stem).as_posix())
    folders = {comparable(str(above)) for name in names for above in PurePosixPath(name).parents}
    taken = set(map(comparable, names)) | folders
    last_number = dict.fromkeys(map(comparable, earlier.values()), 1)
    stacks = {index for index, found in enumerate(queries.inputs) if found.name in queries.pages}
    settled_stacks = {comparable(earlier[index]) for index in stacks & earlier.keys()}
    for index, name in enumerate(names):
        key = comparable(name)
        mixes_pages = (index in stacks and key in folders) or stack_of(name) in settled_stacks
        if index not in earlier and (key in last_number or mixes_pages):
            while comparable(names[index]) in taken:
                last_number[key] = last_number.get(key, 1) + 1
                names[index] = f"{name}-{last_number[key]}"
            taken.add(comparable(names[index]))
        last_number.setdefault(key, 1)
    return names


def stem_of(name: str, page: int | None) -> str:
    """The name of one image's results, without a suffix."""
    return name if page is None else f"{name}/{page:05}"


def stack_of(stem: str) -> str | None:
    """The comparable name of the stack that could have a page with this :func:`stem_of`."""
    match = re.fullmatch(r"(.+)/[0-9]{5,}", stem)
    return comparable(match[1]) if match else None
