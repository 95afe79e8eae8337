"""Which images to label next: those that stand for the most images that no example stands for."""

import base64

import numpy as np

CHOSEN = 60
"""So many are chosen one by one. The rest follow, with the least well represented first."""
_MOST_COMPARED = 500  # a sample of this size speaks for all images, so the time grows linearly


def labelling_order(images: np.ndarray, examples: np.ndarray) -> list[int]:
    """The places of the images, with those that the examples cover least first.

    An image is represented as well as it resembles its nearest labelled image. Each choice is the
    image that raises the sum of that the most (the greedy solution of facility location). So the
    first few are typical of the folder, and unlike both the examples and each other.

    Args:
        images: N x D descriptors of length 1.
        examples: K x D descriptors of the images that are labelled already.
    """
    sample = np.unique(np.linspace(0, len(images) - 1, _MOST_COMPARED).round().astype(int))
    similarity, represented = images @ images[sample].T, (images @ examples.T).max(1)
    chosen: list[int] = []
    for _ in range(min(CHOSEN, len(images))):
        gains = (similarity - represented[sample]).clip(0).sum(1)
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        represented = np.maximum(represented, images @ images[chosen[-1]])
    return list(dict.fromkeys([*chosen, *np.argsort(represented, kind="stable").tolist()]))


def unlike_examples(images: np.ndarray, examples: np.ndarray) -> np.ndarray:
    """For each image, whether it is over twice as far from the examples as any is from the rest.

    The distance is 1 minus the cosine to the nearest. One example gives no scale, so none is.
    """
    if len(examples) < 2:
        return np.zeros(len(images), bool)
    among = np.where(np.eye(len(examples), dtype=bool), -1, examples @ examples.T)
    return 1 - (images @ examples.T).max(1) > 2 * (1 - among.max(1).min())


def pack(descriptor: np.ndarray) -> str:
    """A descriptor as short text, for the record of results."""
    return base64.b64encode(descriptor.astype("<f2").tobytes()).decode()


def unpack(text: str) -> np.ndarray:
    """The inverse of :func:`pack`."""
    return np.frombuffer(base64.b64decode(text), "<f2").astype(np.float32)
