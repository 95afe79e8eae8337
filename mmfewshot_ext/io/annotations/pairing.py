"""Which mask or annotation belongs to which image."""

import contextlib
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from mmfewshot_ext.errors import FewShotError, some_of
from mmfewshot_ext.io.formats import (
    ANNOTATION_FORMATS,
    IMAGE_SUFFIXES,
    VIDEO_SUFFIXES,
    other_format,
    suffix,
)
from mmfewshot_ext.io.images.decoding import ImageLike, Page, count_pages, open_pages
from mmfewshot_ext.io.inputs import Found, LeftOut, as_list, comparable, identity, list_images

from .candidates import (
    Candidate,
    Mask,
    absolute,
    candidates_in,
    folders_of,
    opened,
    without_mask_word,
)
from .label_studio import SPARE_BOXES, OriginalStems, name_boxes
from .masks import is_blank
from .shapes import Shapes

NO_ANNOTATION = "no annotation"
NOTHING_MARKED = "listed with no annotation; --negatives uses such images as negative examples"
UNPAINTED = "unpainted slices; --negatives uses such slices as negative examples"
NO_IMAGE = "belongs to none of the images"


class Pair(NamedTuple):
    """An image, what messages call it, and its mask."""

    image: ImageLike | Page
    name: str
    mask: Mask


class Pairing(NamedTuple):
    """The ``pairs``, and what was left out of them among the ``images`` and among the ``masks``.

    ``errors`` has, by an image's name, why its mask cannot be used. Only a partial pairing has any.
    """

    pairs: list[Pair]
    images: LeftOut
    masks: LeftOut
    errors: dict[str, FewShotError]


def pair_masks(
    images: Sequence[Found],
    masks: Any,
    negatives: bool = False,
    in_order: bool = True,
    partial: bool = False,
    slices: bool = False,
) -> Pairing:
    """Give each image its mask. A stack and its stack of masks give a pair for each page.

    With mask images, every image needs one. With annotation files, an image that has none is left
    out, because a partly labelled folder is the normal state of one. So is a page of a stack on
    which nothing is painted.

    Args:
        images: From :func:`find_images`.
        masks: Mask images, annotation files, folders of either, or a YOLO ``data.yaml``.
        negatives: Keep the images that an export lists with no annotation, and unpainted pages.
        in_order: Pair as many masks as images by their places, if their names are unrelated.
        partial: Also leave out the images that have no mask image, unless that is all of them,
            and those whose own mask cannot be used.
        slices: See :class:`Page`.
    """
    given, result = as_list(masks), Pairing([], LeftOut(), LeftOut(), {})
    for item in [*(image.source for image in images), *given]:
        if isinstance(item, Path) and not item.exists():
            raise FewShotError(f"{item} does not exist")
    images = _without_masks(images, [item for item in given if isinstance(item, Path)])
    own = {identity(image.source) for image in images if isinstance(image.source, Path)}
    candidates = [
        candidates_in(m, own, result.masks) if isinstance(m, Path) else None for m in given
    ]
    found: Sequence[Any]
    if _pair_in_order(images, given, candidates, in_order):
        found = [
            each[0].read() if each else mask for mask, each in zip(given, candidates, strict=True)
        ]
    elif None in candidates or not all(isinstance(image.source, Path) for image in images):
        raise FewShotError(
            f"Images or masks without file names pair in order, so each of the {len(images)} "
            f"images needs its own entry in masks, which has {len(given)}"
        )
    else:
        every = [candidate for each in candidates for candidate in each or ()]
        found = _pair_by_name(images, every, given, result, partial)
    for image, mask in zip(images, found, strict=True):
        if image.name in result.errors:
            continue
        if isinstance(mask, Shapes):
            for box in name_boxes(mask.spare_boxes, image.name):
                result.masks.add(SPARE_BOXES, box)
        if mask is None:
            result.images.add(NO_ANNOTATION, image.name)
        elif isinstance(mask, Shapes) and not (mask.regions or mask.checked or negatives):
            result.images.add(NOTHING_MARKED, image.name)
        else:
            with _costing_one_image(image, result, partial):
                result.pairs.extend(_by_page(image, mask, negatives, slices, result.images))
    if not result.pairs:
        if result.errors:
            raise next(iter(result.errors.values()))
        names = some_of((image.name for image in images), 3)
        problem = f"Nothing is marked on {names} in {some_of(given, 3)}"
        if partial and result.images.keys() & {NOTHING_MARKED, UNPAINTED}:
            problem += ": add --negatives if none of the classes is there"
        raise FewShotError(problem)
    return result


@contextlib.contextmanager
def _costing_one_image(image: Found, result: Pairing, partial: bool) -> Iterator[None]:
    try:
        yield
    except FewShotError as error:
        if not partial:
            raise
        result.errors[image.name] = error


def find_label_maps(images: Path, masks: Path, left_out: LeftOut) -> dict[Path, Path]:
    """The mask image of every image in a dataset's folder. No file is opened."""
    paths = list_images(images, left_out)
    found = [Found(path, str(path), path.relative_to(images)) for path in paths]
    candidates = [
        each
        for each in candidates_in(masks, (), left_out)
        if each.path.suffix.lower() in IMAGE_SUFFIXES
    ]
    chosen = _choose(found, candidates)
    if None in chosen:
        raise _no_mask(found[chosen.index(None)], candidates, [masks])
    _count_unused(candidates, chosen, left_out)
    return {
        path: Path(candidate.path)
        for path, candidate in zip(paths, chosen, strict=True)
        if candidate
    }


def _without_masks(images: Sequence[Found], given: list[Path]) -> list[Found]:
    """Drop the masks that were found as images, because they lie in a folder of images."""
    masks, stems = set(map(identity, given)), {_stem(image.source) for image in images}

    def is_mask(image: Found) -> bool:
        if image.place is None or not isinstance(image.source, Path):
            return False
        around = [identity(path) in masks for path in (image.source, *image.source.parents)]
        depth, stem = len(image.place.parts), comparable(image.source.stem)
        bare = without_mask_word(stem)
        return any(around[:depth]) or (any(around) and bare != stem and bare in stems)

    return [image for image in images if not is_mask(image)] or list(images)


def _stem(source: object) -> str | None:
    return comparable(source.stem) if isinstance(source, PurePath) else None


def _pair_in_order(
    images: Sequence[Found],
    given: list[Any],
    candidates: list[list[Candidate] | None],
    allowed: bool,
) -> bool:
    """Whether there is one mask for each image, and no name speaks against their order."""
    one_each = len(given) == len(images) and all(
        each is None or [candidate.mask for candidate in each] == [item]
        for item, each in zip(given, candidates, strict=True)
    )
    if not one_each or not (allowed or len(images) == 1):
        return False
    stems = [_stem(image.source) for image in images]
    if None in candidates or None in stems or len(images) == 1:
        return True
    mask_stems = [_stem(item) or "" for item in given]
    if any(stem in stems or without_mask_word(stem) in stems for stem in mask_stems):
        return False
    own, theirs = _telling_parts([stem or "" for stem in stems]), _telling_parts(mask_stems)
    known = set(own)
    return all(mine == its or its not in known for mine, its in zip(own, theirs, strict=True))


def _telling_parts(stems: list[str]) -> list[frozenset[str]]:
    """The words and numbers of each name, without those that all of the names have."""
    parts = [frozenset(re.findall(r"[1-9]\d*|[^\W\d_]+", stem)) for stem in stems]
    shared = frozenset.intersection(*parts)
    return [each - shared for each in parts]


def _pair_by_name(
    images: Sequence[Found],
    candidates: list[Candidate],
    given: list[Path],
    result: Pairing,
    partial: bool,
) -> list[Mask | None]:
    chosen = _choose(images, candidates)
    if not any(chosen):  # a folder may hold one file about all of its images
        candidates = [each for candidate in candidates for each in _opened_if_listing(candidate)]
        chosen = _choose(images, candidates)
    masks: list[Any] = [None] * len(images)
    for index, candidate in enumerate(chosen):
        with _costing_one_image(images[index], result, partial):
            masks[index] = candidate and candidate.read()
        if isinstance(masks[index], list):  # a listing that is named after the image
            (entry,) = _choose([images[index]], opened(chosen[index]))  # type: ignore[arg-type]
            masks[index] = entry and entry.mask
    may_lack = any(isinstance(mask, Shapes) or (partial and mask) for mask in masks)
    if None in masks and not (may_lack or result.errors):
        raise _no_mask(images[masks.index(None)], candidates, given)
    _count_unused(candidates, chosen, result.masks)
    return masks


def _count_unused(
    candidates: list[Candidate], chosen: list[Candidate | None], left_out: LeftOut
) -> None:
    used = set(chosen)
    for candidate in candidates:
        if candidate not in used and not (
            isinstance(candidate.mask, Shapes) and not candidate.mask.regions
        ):
            left_out.add(NO_IMAGE, candidate)


def _opened_if_listing(candidate: Candidate) -> list[Candidate]:
    may_list = isinstance(candidate.mask, Path) and suffix(candidate.mask) in (
        ".json",
        ".csv",
        ".xml",
    )
    return opened(candidate) if may_list else [candidate]


def _choose(images: Sequence[Found], candidates: list[Candidate]) -> list[Candidate | None]:
    """For each image, the candidate that has its name and agrees best with its folders."""
    all_fits = _all_fits(images, candidates)
    closest: dict[Candidate, tuple] = {}
    for fits in all_fits:
        for candidate, fit in fits.items():
            closest[candidate] = max(fit, closest.get(candidate, fit))
    claims: dict[Candidate, dict[int, tuple]] = defaultdict(dict)
    for index, fits in enumerate(all_fits):
        best = _best(fits)
        if len(best) > 1:  # those that suit another image better are not for this one
            best = [each for each in best if fits[each] == closest[each]]
        if len(best) > 1:
            raise _several_masks(images[index], best)
        if best:
            claims[best[0]][index] = fits[best[0]]
    chosen: list[Candidate | None] = [None] * len(images)
    for candidate, claimants in claims.items():
        first, *others = _best(claimants)
        if others:
            twins = f"{images[first].name} and {images[others[0]].name}"
            raise FewShotError(f"{twins} have one stem, so would share the mask {candidate}")
        chosen[first] = candidate
    return chosen


def _all_fits(images: Sequence[Found], candidates: list[Candidate]) -> list[dict[Candidate, tuple]]:
    """For each image, the candidates that may be its own, and how well each of them suits it."""
    by_stem: dict[str, list[Found]] = defaultdict(list)
    for image in images:
        by_stem[_stem(image.source) or ""].append(image)
    originals = OriginalStems(by_stem)
    by_folders, places = defaultdict(list), defaultdict(set)
    for candidate in candidates:
        if candidate.is_readable or other_format(Path(candidate.path)):
            for stem in _stems_meant(candidate, by_stem, originals):
                by_folders[stem, candidate.folders].append(candidate)
                places[stem].add(candidate.place)
    # Exact folders tell a.png from images/a.png, but only if they are named from the same top.
    same_top = {
        stem
        for stem, namesakes in by_stem.items()
        if places[stem] <= {image.place.parent.parts for image in namesakes if image.place}
    }
    all_fits = []
    for image in images:
        assert isinstance(image.source, Path)
        stem, folders = comparable(image.source.stem), folders_of(absolute(image.source))
        keys = [(stem, folders[:depth]) for depth in range(len(folders) + 1)]
        possible = [each for key in keys for each in by_folders.get(key, ())]
        namesakes = by_stem[stem]
        is_in_doubt = len(namesakes) > 1 or stem in map(_unnumbered, possible)
        fits = {}
        for each in possible:
            pointer = _points_to(each, image, namesakes) if is_in_doubt else 0
            in_place = image.place is not None and each.place == image.place.parent.parts
            fits[each] = (pointer, *_fit(image, folders, each), in_place and stem in same_top)
        all_fits.append(fits)
    return all_fits


def _stems_meant(
    candidate: Candidate, by_stem: Mapping[str, list[Found]], originals: OriginalStems
) -> list[str]:
    """The stems that a candidate's image may have."""
    stem = comparable(candidate.path.stem)
    if stem in by_stem:
        return [stem]
    if candidate.from_label_studio:
        return originals.of(stem)
    if isinstance(candidate.mask, Shapes):
        return []
    unnumbered = _unnumbered(candidate)
    namesakes = by_stem.get(unnumbered, [])
    if any(_points_to(candidate, image, namesakes) == 1 for image in namesakes):
        return [unnumbered]
    return [without_mask_word(stem)]


def _unnumbered(candidate: Candidate) -> str:
    """``a`` for ``a-2.json``, as the export for a second query named ``a`` is called. Else ""."""
    numbered = re.fullmatch(r"(.+)-\d+", comparable(candidate.path.stem))
    return numbered[1] if numbered and not isinstance(candidate.mask, Shapes) else ""


def _points_to(candidate: Candidate, image: Found, namesakes: list[Found]) -> int:
    """1 if a LabelMe file gives this image's path, -1 if it gives a namesake's, and else 0."""
    is_json = isinstance(candidate.mask, Path) and suffix(candidate.mask) == ".json"
    shapes = None
    with contextlib.suppress(FewShotError):  # a broken file gets its error if it is chosen
        shapes = candidate.read() if is_json else None
    if not (isinstance(shapes, Shapes) and shapes.image and shapes.image.is_file()):
        return 0
    meant = (each for each in namesakes if shapes.image.samefile(str(each.source)))
    return next((1 if each is image else -1 for each in meant), 0)


def _best(fits: dict[Any, tuple]) -> list[Any]:
    top = max(fits.values(), default=None)
    return [key for key, fit in fits.items() if fit == top]


def _fit(image: Found, folders: tuple[str, ...], candidate: Candidate) -> tuple:
    """How well a candidate with the right name suits an image that lies in ``folders``."""
    shared = sum(itertools.takewhile(bool, map(str.__eq__, folders, folders_of(candidate.path))))
    mirrored = image.place is not None and folders_of(image.place) == candidate.folders
    if candidate.from_label_studio:  # it drops folders, so having none says nothing
        mirrored = False
    same_suffix = candidate.path.suffix.lower() == PurePath(image.name).suffix.lower()
    listed_alike = isinstance(candidate.mask, Shapes) and same_suffix
    return candidate.is_readable, shared, mirrored, listed_alike


def _several_masks(image: Found, candidates: list[Candidate]) -> FewShotError:
    advice = "Give only one of them, or rename the other together with its own image"
    renamed = {each.path for each in candidates if each.from_label_studio}
    if len(renamed) == len(candidates):
        advice = "Export from Label Studio with the images, and give those in place of your own"
    return FewShotError(f"{image.name} has several masks: {some_of(candidates)}. {advice}")


def _no_mask(image: Found, candidates: list[Candidate], given: list[Path]) -> FewShotError:
    stem = _stem(image.source)
    near = [
        candidate
        for candidate in candidates
        if without_mask_word(comparable(candidate.path.stem)) == stem
    ]
    unread = [
        problem for candidate in candidates if (problem := other_format(Path(candidate.path)))
    ]
    if near and near[0].is_readable:
        cause = f"{near[0]} is for an image of that name in another folder"
    elif near or (unread and not any(candidate.is_readable for candidate in candidates)):
        problem = f"{near[0]} is in a format that is not read" if near else unread[0]
        return FewShotError(f"{problem}: give {ANNOTATION_FORMATS}")
    else:
        cause = f"nothing in {some_of(given, 3)} is named after it, as {stem}_mask.png would be"
    return FewShotError(f"{image.name} has no mask: {cause}")


def _by_page(
    image: Found, mask: Mask, negatives: bool, slices: bool, left_out: LeftOut
) -> list[Pair]:
    source = image.source
    if not isinstance(source, Path):
        return [Pair(source, image.name, mask)]
    if suffix(source) in VIDEO_SUFFIXES:
        raise FewShotError(f"{source} is a video: save the frames that you labelled as images")
    pages = count_pages(source, slices)
    mask_pages = count_pages(mask, slices) if isinstance(mask, Path) else 1
    if pages != mask_pages:
        raise FewShotError(
            f"{source} has {pages} page(s), but its mask has {mask_pages}: give a mask for every "
            "page, or save the pages that you labelled as images"
        )
    if pages == 1 or not isinstance(mask, Path):
        return [Pair(source, image.name, mask)]
    unpainted = set() if negatives else _unpainted_pages(mask, slices)
    pairs = []
    for number in range(1, pages + 1):
        page = Page(source, number, slices)
        if number in unpainted:
            left_out.add(UNPAINTED, page)
        else:
            pairs.append(Pair(page, str(page), Page(mask, number, slices)))
    return pairs


def _unpainted_pages(mask: Path, slices: bool) -> set[int]:
    """The numbers of the blank pages in a stack of masks."""
    numbers = set()
    with open_pages(mask, str(mask), slices) as pages:
        for index in range(pages.number):
            # A page that cannot be read is kept, so that it gets its own error when it is used.
            with contextlib.suppress(FewShotError):
                stored = pages.read(index)
                if stored is not None and is_blank(stored, str(mask)):
                    numbers.add(index + 1)
    return numbers
