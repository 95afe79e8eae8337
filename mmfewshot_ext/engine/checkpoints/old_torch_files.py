"""Files that ``torch.save`` wrote before PyTorch 1.6, as most papers' released weights are.

From version 2.16, PyTorch opens them only if they may run code. Such a file is five pickles, of
which the fourth has the contents and the fifth names their storages. Each storage's length and
bytes follow.
"""

import io
import pickle
from collections import OrderedDict
from typing import Any, BinaryIO

import torch
from torch import Tensor

MAGIC = pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2)  # the first pickle
STORAGE_TYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


def read_old_file(file: BinaryIO) -> Any:
    """The contents of an open file that begins with ``MAGIC``. Nothing in it is executed."""
    room = file.seek(0, io.SEEK_END)
    file.seek(len(MAGIC))
    storages: dict[str, Tensor] = {}
    _, _, contents, keys = (_PlainUnpickler(file, storages, room).load() for _ in range(4))
    if sorted(keys) != sorted(storages):
        raise ValueError("The storages are not those that the tensors use")
    for key in keys:
        count = int.from_bytes(file.read(8), "little")
        data = file.read(storages[key].nbytes)
        if count != len(storages[key]) or len(data) != storages[key].nbytes:
            raise ValueError("A storage is cut short")
        storages[key].view(torch.uint8).numpy()[:] = memoryview(data)
    return contents


class _PlainUnpickler(pickle.Unpickler):
    """Makes only plain data, and tensors whose storages are still to be filled."""

    def __init__(self, file: BinaryIO, storages: dict[str, Tensor], room: int):
        super().__init__(file, encoding="utf-8")
        self.storages = storages
        self.room = room  # no storages can be larger than their file

    def find_class(self, module: str, name: str) -> Any:
        if module in ("torch", "torch.cuda") and name in STORAGE_TYPES:
            return STORAGE_TYPES[name]
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return lambda storage, offset, size, stride, *_: storage.as_strided(
                size, stride, storage.storage_offset() + offset
            )
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        raise pickle.UnpicklingError(f"{module}.{name} is not plain data")

    def persistent_load(self, description: tuple) -> Tensor:
        _, dtype, key, _, count, part = description
        if key not in self.storages:
            self.room -= count * dtype.itemsize
            if self.room < 0:
                raise ValueError("A storage is cut short")
            self.storages[key] = torch.empty(count, dtype=dtype)
        start = part[1] if part else 0
        return self.storages[key][start:]
