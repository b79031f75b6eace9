"""Our side of probe.h."""

import ctypes
import mmap

EDGE_PLACES = 1 << 20
# A countdown from here only counts.
NEVER = 1 << 40
_FIELDS = """edges_found allocations_to_failure library_allocations_to_failure writes_to_garbling
    garbled_place garbled_value garbled_bytes"""


class Probe(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int64) for name in _FIELDS.split()]


def create_probe(path):
    with path.open("w+b") as file:
        file.truncate(ctypes.sizeof(Probe) + EDGE_PLACES)
        return Probe.from_buffer(mmap.mmap(file.fileno(), 0))
