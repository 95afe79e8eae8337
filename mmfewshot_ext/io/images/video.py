"""The frames of a video, and whether its file is whole."""

import contextlib
from pathlib import Path
from typing import IO

import cv2

from mmfewshot_ext.errors import FewShotError

from .decoded import Pages, Stored, check_size

_TRIES_AFTER_THE_END = 50
_MATROSKA_START, _MATROSKA_SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"


def video_pages(path: Path, name: str, stack: contextlib.ExitStack) -> Pages:
    """Reading past the last frame gives ``None``, or an error if frames are missing."""
    video = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)
    stack.callback(video.release)
    if not video.isOpened():
        raise FewShotError(f"Cannot read {name} as a video: it is damaged, or its codec is unknown")
    video.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
    height, width = video.get(cv2.CAP_PROP_FRAME_HEIGHT), video.get(cv2.CAP_PROP_FRAME_WIDTH)
    check_size(name, int(height), int(width))
    position = 0

    def read(index: int) -> Stored | None:
        nonlocal position
        while position <= index:  # seeking is not exact in most codecs
            if not video.grab():
                with path.open("rb") as file:
                    is_cut = _stated_size(file) > path.stat().st_size
                if is_cut or not position or any(video.grab() for _ in range(_TRIES_AFTER_THE_END)):
                    raise EOFError(f"it is cut short or damaged after {position} frames")
                return None
            position += 1
        return Stored(cv2.cvtColor(video.retrieve()[1], cv2.COLOR_BGR2RGB), lossy=True)

    return Pages(max(int(video.get(cv2.CAP_PROP_FRAME_COUNT)), 0), read)


def _stated_size(file: IO[bytes]) -> int:
    """The bytes that an AVI, Matroska or MP4 file says it has. Other kinds say nothing: 0.

    The number of frames cannot tell a whole file. It is only an estimate for a variable rate or a
    longer sound track, and it counts the frames that a trimmed video skips.
    """
    start = file.read(256)
    if start.startswith(_MATROSKA_START) and _MATROSKA_SEGMENT in start:
        place = start.index(_MATROSKA_SEGMENT) + 4
        digits = 9 - start[place].bit_length()  # the first bit that is set gives the length
        unknown = (1 << 7 * digits) - 1  # as a recording that was streamed has it
        size = int.from_bytes(start[place : place + digits], "big") & unknown
        return 0 if size == unknown else place + digits + size
    end = 0
    while file.seek(end) == end and len(head := file.read(16)) >= 8:
        if head.startswith(b"RIFF") and head[4:8] != b"\xff" * 4:
            size = 8 + int.from_bytes(head[4:8], "little")
        elif head[4:8].isalpha():  # the name of one of MP4's boxes
            size = int.from_bytes(head[:4], "big")
            size = int.from_bytes(head[8:], "big") if size == 1 else size
        else:
            break
        if size < 8 or (end and head[4:8] not in (b"mdat", b"moov", b"moof") and size > 2**20):
            break  # a box that runs to the end of the file, or a camera's own data after the last
        end += size
    return end
