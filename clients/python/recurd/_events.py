"""Writes the event files that TensorBoard reads."""

from __future__ import annotations

import itertools
import os
import socket
import struct
import time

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


class EventFile:
    """A record is whole on the disk as soon as it is written, so there is nothing to flush.

    Each is an Event: 1 is its time, 2 its step, 3 the file's version, and 5 a Summary, whose
    field 1 has a tag (1) and a float (2).
    """

    def __init__(self, directory: str | os.PathLike[str], suffix: str = "") -> None:
        os.makedirs(directory, exist_ok=True)
        name = f"{int(time.time())}.{socket.gethostname()}.{os.getpid()}.{next(_files)}{suffix}"
        self.path = os.path.join(os.path.abspath(directory), f"events.out.tfevents.{name}")
        self._write(_field(3, b"brain.Event:2"))

    def add_scalar(self, tag: str, value: float, step: int) -> None:
        entry = _field(1, tag.encode()) + b"\x15" + struct.pack("<f", value)
        self._write(b"\x10" + _varint(step) + _field(5, _field(1, entry)))

    def _write(self, fields: bytes) -> None:
        event = b"\x09" + struct.pack("<d", time.time()) + fields
        length = struct.pack("<Q", len(event))
        with open(self.path, "ab") as file:
            file.write(length + _masked_checksum(length) + event + _masked_checksum(event))
