"""Writes the event files that TensorBoard reads."""

from __future__ import annotations

import itertools
import os
import socket
import struct
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from recurd._display.curves import numbers_in
from recurd._text import plain
from recurd.errors import using_file

_CASTAGNOLI = 0x82F63B78
_files = itertools.count()


def _table_entry(value: int) -> int:
    for _ in range(8):
        value = value >> 1 ^ _CASTAGNOLI * (value & 1)
    return value


_TABLE = [_table_entry(byte) for byte in range(256)]


def _masked_checksum(data: bytes) -> bytes:
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _TABLE[(crc ^ byte) & 0xFF] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _varint(number: int) -> bytes:
    number &= 2**64 - 1
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def _field(number: int, contents: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(contents)) + contents


class Scalar(NamedTuple):
    """`time` is in seconds since 1970."""

    tag: str
    value: float
    step: int
    time: float


def scalars_of(pattern: str, scores: Mapping[str, Any], step: int, time: float) -> Iterator[Scalar]:
    """Each score's name goes into `pattern`. An array gives NAME/0, NAME/1, and text nothing."""
    for name, score in scores.items():
        numbers = numbers_in("", score).values()
        for index, value in enumerate(numbers):
            suffix = f"/{index}" if len(numbers) > 1 else ""
            yield Scalar(pattern.format(name) + suffix, value, step, time)


def _record(time: float, fields: bytes) -> bytes:
    """It holds an Event, whose field 1 is the time."""
    event = b"\x09" + struct.pack("<d", time) + fields
    length = struct.pack("<Q", len(event))
    return length + _masked_checksum(length) + event + _masked_checksum(event)


def _first_record(time: float) -> bytes:
    return _record(time, _field(3, b"brain.Event:2"))


def _scalar_record(scalar: Scalar) -> bytes:
    """Field 2 is the step, and 5 a Summary, whose field 1 has a tag (1) and a float (2)."""
    with np.errstate(over="ignore"):
        value = struct.pack("<f", np.float32(scalar.value))
    entry = _field(1, plain(scalar.tag).encode()) + b"\x15" + value
    return _record(scalar.time, b"\x10" + _varint(scalar.step) + _field(5, _field(1, entry)))


def whole_file(started_at: float, scalars: Iterable[Scalar]) -> Iterator[bytes]:
    yield _first_record(started_at)
    yield from map(_scalar_record, scalars)


class EventFile:
    """A record is whole on the disk as soon as it is written, so there is nothing to flush."""

    def __init__(self, directory: str | os.PathLike[str], suffix: str = "") -> None:
        with using_file("write", directory):
            os.makedirs(directory, exist_ok=True)
        name = f"{int(time.time())}.{socket.gethostname()}.{os.getpid()}.{next(_files)}{suffix}"
        self.path = os.path.join(os.path.abspath(directory), f"events.out.tfevents.{name}")
        self._write(_first_record(time.time()))

    def add(self, scalar: Scalar) -> None:
        self._write(_scalar_record(scalar))

    def close(self) -> None:
        """It holds nothing open."""

    flush = close

    def _write(self, record: bytes) -> None:
        with using_file("write", self.path), open(self.path, "ab") as file:
            file.write(record)


def by_run(logs: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """An epoch's scores, for each of TensorBoard's two directories."""
    return {
        "train": {name: each for name, each in logs.items() if not name.startswith("val_")},
        "validation": {name[4:]: each for name, each in logs.items() if name.startswith("val_")},
    }
