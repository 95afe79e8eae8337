"""The examples that a segmentor learns from, read from their files one at a time."""

import copy
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mmfewshot_ext.errors import FewShotError, some_of
from mmfewshot_ext.io.annotations.annotation_set import Annotations
from mmfewshot_ext.io.annotations.image_annotation import Annotation, Ignoring
from mmfewshot_ext.io.annotations.naming import Classes, Convention, Naming
from mmfewshot_ext.io.annotations.pairing import pair_masks
from mmfewshot_ext.io.annotations.shapes import Shapes, from_boxes
from mmfewshot_ext.io.images import Bands, Look, Picture, check_bands, to_picture
from mmfewshot_ext.io.images.decoded import Stored
from mmfewshot_ext.io.images.decoding import Page, decode
from mmfewshot_ext.io.inputs import Images, LeftOut, as_list, find_images
from mmfewshot_ext.labelling.identity import stamps_of
from mmfewshot_ext.labelling.not_queries import GivenFiles
from mmfewshot_ext.labelling.queries import Queries


class Example(NamedTuple):
    """A ``picture``, its ``annotation``, and what messages call the two."""

    name: str
    picture: Picture
    annotation: Annotation
    source: str


class Examples:
    """Images with their annotations. It holds no pixels: each is read whenever it is asked for.

    Creating it pairs the files and decides what the masks' values mean, so most mistakes in the
    input are found before any model is built. The arguments are those of
    :meth:`FewShotSegInferencer.encode_support`, and ``in_order`` that of :func:`pair_masks`.

    Attributes:
        classes: Each class's name, by its label.
        origins: For mask images, the values or colours that got each label.
        left_out: The images that are not used, by reason.
        example_files: Where the images lie.
        mask_files: Where the masks lie.
        sources: The paths of all images and masks.
        convention: How the masks are read.
    """

    def __init__(
        self,
        images: Images,
        masks: Any = None,
        *,
        boxes: Sequence[Any] | None = None,
        classes: Classes | None = None,
        instances: bool = False,
        negatives: bool = False,
        stored_pixels: bool = False,
        bands: Bands = None,
        slices: bool = False,
        in_order: bool = True,
    ):
        self.bands, self.left_out = check_bands(bands), LeftOut()
        images = as_list(images)
        found = find_images(images, self.left_out, videos=False)
        if (masks is None) == (boxes is None) or not found:
            raise FewShotError("A support needs images, and either masks or boxes")
        if boxes is not None:
            if len(boxes) != len(found):
                raise FewShotError(f"{len(found)} images need as many lists of boxes")
            masks = [from_boxes(each, f"boxes[{index}]") for index, each in enumerate(boxes)]
        masks = as_list(masks)
        pairing = pair_masks(found, masks, negatives, in_order, slices=slices)
        self._pairs, unpaired, self._unused_masks, _ = pairing
        paired = [pair.mask for pair in self._pairs]
        self._annotations = Annotations(paired, classes, instances, stored_pixels)
        self.classes, self.origins = self._annotations.classes, self._annotations.origins
        values = {} if instances else self._annotations.values
        chosen = Naming.of(classes).by_value
        self.convention = Convention(values, chosen, instances, negatives, stored_pixels)
        image_paths = list(paths_of([pair.image for pair in self._pairs]))
        self.example_files = GivenFiles.of(images, image_paths)
        self.mask_files = GivenFiles.of(masks, paths_of(paired))
        self.sources = [*image_paths, *paths_of(paired)]
        # Annotations often share their images' folder, and are not "left out" of it.
        counted = set(map(str, self.sources)).union(*self._unused_masks.values())
        for reason, names in self.left_out.items():
            self.left_out[reason] = [name for name in names if name not in counted]
        self.left_out.update(unpaired)
        self._stored_pixels, self._turned = stored_pixels, dict[str, None]()
        self._on_planes = Queries(list(dict.fromkeys(image_paths)), slices=slices).notes("")
        self.look: Look | None = None

    def __len__(self) -> int:
        return len(self._pairs)

    def __iter__(self) -> Iterator[Example]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> Example:
        return self.read(index)[0]

    def read(self, index: int) -> tuple[Example, Stored]:
        """An example, and its image as the file stores it."""
        source, name, _ = self._pairs[index]
        stored = decode(source, name)
        picture = to_picture(stored, name, self.bands, self.look)
        if stored.orientation in range(2, 9) and not self._stored_pixels:
            self._turned[name] = None
        height, width = picture.pixels.shape[:2]
        annotation = self._annotations.read(index, (height, width), name, stored.orientation)
        if picture.missing is not None:
            annotation = Ignoring(annotation, picture.missing)
        return Example(name, picture, annotation, self._annotations.sources[index]), stored

    def with_look(self, look: Look | None) -> "Examples":
        """The same examples, with those of more than 8 bits shown as ``look`` says."""
        shown = copy.copy(self)
        shown.look = look
        return shown

    def stamps(self, checksums: Sequence[str]) -> frozenset[str]:
        """What the images are known by among the queries, given their pixels' checksums."""
        images = [image.path if isinstance(image, Page) else image for image, *_ in self._pairs]
        return stamps_of(images, checksums)

    def notes(self) -> list[str]:
        """Sentences on how the examples read so far were understood, and on what is not used."""
        notes = [*self._annotations.notes, *self._on_planes]
        if self._turned:
            notes.append(
                f"EXIF tags turn {some_of(self._turned, 3)}. The masks were taken to be upright: "
                "if they were drawn before that turn, add --stored-pixels"
            )
        return notes + self._unused_masks.lines("the masks") + self.left_out.lines("the examples")


def paths_of(inputs: Sequence[object]) -> Iterator[Path]:
    """The files that images, pages, masks or shapes came from."""
    for item in inputs:
        path = item.source if isinstance(item, Shapes) else item
        path = path.path if isinstance(path, Page) else path
        if isinstance(path, Path):
            yield path
