"""The examples that a segmentor learns from, read from their files one at a time."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmfewshot_ext.errors import FewShotError, some_of
from mmfewshot_ext.io.annotations.annotation_set import Annotations
from mmfewshot_ext.io.annotations.image_annotation import Annotation
from mmfewshot_ext.io.annotations.naming import Classes, Convention, Naming
from mmfewshot_ext.io.annotations.pairing import pair_masks
from mmfewshot_ext.io.annotations.shapes import Shapes, from_boxes
from mmfewshot_ext.io.images import Bands, check_bands, to_picture
from mmfewshot_ext.io.images.decoding import Page, decode
from mmfewshot_ext.io.inputs import Images, LeftOut, find_images
from mmfewshot_ext.labelling.identity import stamp


class Example(NamedTuple):
    """An upright H x W x 3 BGR ``image``, its ``annotation``, and what messages call the two."""

    name: str
    image: np.ndarray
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
        files: The paths of all images and masks.
        mask_files: The paths of the masks alone.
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
        in_order: bool = True,
    ):
        self.bands, self.left_out = check_bands(bands), LeftOut()
        found = find_images(images, self.left_out, videos=False)
        if (masks is None) == (boxes is None) or not found:
            raise FewShotError("A support needs images, and either masks or boxes")
        if boxes is not None:
            if len(boxes) != len(found):
                raise FewShotError(f"{len(found)} images need as many lists of boxes")
            masks = [from_boxes(each, f"boxes[{index}]") for index, each in enumerate(boxes)]
        self._pairs, unpaired, self._unused_masks = pair_masks(found, masks, negatives, in_order)
        paired = [pair.mask for pair in self._pairs]
        self._annotations = Annotations(paired, classes, instances, stored_pixels)
        self.classes, self.origins = self._annotations.classes, self._annotations.origins
        values = {} if instances else self._annotations.values
        chosen = Naming.of(classes).by_value
        self.convention = Convention(values, chosen, instances, negatives, stored_pixels)
        self.mask_files = list(paths_of(paired))
        self.files = [*paths_of([pair.image for pair in self._pairs]), *self.mask_files]
        # Annotations often share their images' folder, and are not "left out" of it.
        counted = {*map(str, self.files), *(n for ns in self._unused_masks.values() for n in ns)}
        for reason, names in self.left_out.items():
            self.left_out[reason] = [name for name in names if name not in counted]
        self.left_out.update(unpaired)
        self._stored_pixels, self._turned = stored_pixels, dict[str, None]()

    def __len__(self) -> int:
        return len(self._pairs)

    def __iter__(self) -> Iterator[Example]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> Example:
        source, name, _ = self._pairs[index]
        stored = decode(source, name)
        image, orientation = to_picture(stored, name, self.bands), stored.orientation
        del stored
        if orientation in range(2, 9) and not self._stored_pixels:
            self._turned[name] = None
        size = image.shape[0], image.shape[1]
        annotation = self._annotations.read(index, size, name, orientation)
        return Example(name, image, annotation, self._annotations.sources[index])

    @functools.cached_property
    def stamps(self) -> frozenset[str]:
        """What the images are known by, when they turn up among the queries."""
        images = [pair.image for pair in self._pairs]
        files = {image.path for image in images if isinstance(image, Page)}
        return frozenset(map(stamp, [*files, *(i for i in images if not isinstance(i, Page))]))

    def notes(self) -> list[str]:
        """Sentences on how the examples read so far were understood, and on what is not used."""
        notes = list(self._annotations.notes)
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
