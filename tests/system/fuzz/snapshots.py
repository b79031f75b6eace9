"""Edits snapshots and checkpoints, and gives them a checksum that holds."""

import copy
import dataclasses
import json
import struct
import zlib

from google.protobuf.message import DecodeError

from edits import TEXTS, edit_bytes, new_integer
from recurd.v1.graph_pb2 import Graph

_VALUES = [None, True, 1.5, [], {}, "F32", "I32", "U8", "1:2:3", "1:0:1025", *TEXTS]
_SPECIAL_NAMES = ["__note__", "__results__", "__graph__/0", "__graph__/1", "__graph__/x", "__x"]


@dataclasses.dataclass
class Snapshot:
    header: dict
    contents: dict

    @classmethod
    def read(cls, path):
        data = path.read_bytes()
        [length] = struct.unpack_from("<Q", data)
        header, body = json.loads(data[8 : 8 + length]), data[8 + length :]
        spans = {name: header[name].pop("data_offsets", None) for name in header}
        return cls(header, {name: body[slice(*span)] for name, span in spans.items() if span})

    def pack(self):
        header, body = copy.deepcopy(self.header), b""
        for name in (name for name in header if name in self.contents):
            span = [len(body), len(body := body + self.contents[name])]
            if isinstance(header[name], dict):
                header[name].setdefault("data_offsets", span)
        text = json.dumps(header, separators=(",", ":")).encode()
        return struct.pack("<Q", len(text)) + text + body


def with_checksum(data):
    at = 8 + len('{"__metadata__":{"crc32":"')
    before, after = data[:at], data[at + 8 :]
    return before + b"%08x" % zlib.crc32(before + b"0" * 8 + after) + after


def _edit_json(rng, value):
    if isinstance(value, dict) and value and rng.random() < 0.9:
        key = rng.choice([*value, rng.choice(["data_offsets", "splits"])])
        return value | {key: _edit_json(rng, value.get(key, [0, 4]))}
    if isinstance(value, list) and rng.random() < 0.9:
        at = rng.randint(0, len(value))
        return [*value[:at], _edit_json(rng, [*value, 1][at]), *value[at + rng.randint(0, 1) :]]
    if rng.random() < 0.7 and str(value).isdigit():
        return type(value)(new_integer(rng, int(value)))
    return rng.choice(_VALUES)


def _edit_note(rng, note):
    """Adds a field, which replaces the one of the same number or lengthens its list."""
    number, value = rng.randint(1, 22), new_integer(rng, 1) % (1 << 64)
    if rng.random() < 0.3:
        return note + _varint(number << 3 | 1) + struct.pack("<Q", value)
    return note + number_field(number, value)


def number_field(number, value):
    return _varint(number << 3) + _varint(value)


def _varint(value):
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def _edit_contents(editor, name, data):
    if name == "__note__" and editor.rng.random() < 0.8:
        return _edit_note(editor.rng, data)
    if name.startswith("__graph__") and editor.rng.random() < 0.9:
        try:
            graph = Graph.FromString(data)
        except DecodeError:
            return data
        editor.edit_message(graph)
        return graph.SerializeToString()
    return edit_bytes(editor.rng, data)


def edit_snapshot(editor, original):
    rng, edited = editor.rng, copy.deepcopy(original)
    special = [name for name in edited.contents if name.startswith("__")]
    name, choice = rng.choice(rng.choice([special or [""], [*edited.contents]])), rng.random()
    if "__note__" in special and choice < 0.4:
        name = "__note__"
    if choice < 0.55:
        edited.contents[name] = _edit_contents(editor, name, edited.contents.get(name, b""))
    elif choice < 0.85:
        header = _edit_json(rng, edited.header)
        edited.header = header if isinstance(header, dict) else edited.header
    elif choice < 0.92:
        edited.header.pop(name, None)
    else:
        new_name = rng.choice(_SPECIAL_NAMES + TEXTS)
        edited.header[new_name] = edited.header.get(name, {})
        edited.contents[new_name] = edited.contents.get(name, b"") * rng.choice([1, 1, 100])
    return edited
