"""Records a fit in the origins of the weights that it trains."""

from __future__ import annotations

import zlib

import numpy as np

from recurd._data.samples import Samples
from recurd._tracer.origins import Origin, depend_on_chance, sampled_checksum

_SAMPLED_ROWS = 8


def note_fit(origins: list[Origin], samples: Samples | None, *arguments: object) -> None:
    if not depend_on_chance(origins):
        return
    data = []
    if samples:
        rows = np.arange(0, samples.count, -(-samples.count // _SAMPLED_ROWS))
        data = [
            samples.count,
            *(sampled_checksum(each.view.read_elements(rows)) for each in samples.columns),
        ]
    text = repr((data, arguments)).encode()
    for origin in origins:
        origin.fits = zlib.crc32(text, origin.fits)
