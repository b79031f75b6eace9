"""A job's parameters and tags, as the protocol has them."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from recurd.errors import InvalidArgumentError
from recurd.v1.job_pb2 import JobLabels, JobParam

_MAX_PARAMS, _MAX_TAGS, _MAX_WORD_BYTES, _MAX_BYTES = 64, 16, 64, 4096


def _text(what: str, text: object, most_bytes: int = _MAX_WORD_BYTES) -> str:
    encoded = str(text).encode(errors="replace")
    if encoded.decode() != text or b"\0" in encoded or not 0 < len(encoded) <= most_bytes:
        raise InvalidArgumentError(
            f"{what} cannot be {text!r:.100}", f"Give text of 1 to {most_bytes} bytes, without NUL."
        )
    return encoded.decode()


def _param(name: object, value: Any) -> JobParam:
    param = JobParam(name=_text("A parameter's name", name))
    if isinstance(value, (bool, np.bool_)):
        param.truth = bool(value)
    elif isinstance(value, numbers.Integral) and abs(int(value)) < 2**63:
        param.whole = int(value)
    elif isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
        param.number = float(value)
    elif value is not None:
        param.text = str(value) and _text(f"The parameter {name!r}", str(value), _MAX_BYTES)
    return param


def as_labels(params: Any, tags: Any) -> JobLabels | None:
    """A value that is no number or truth is kept as its text."""
    if params is None and tags is None:
        return None
    params, tags = {} if params is None else params, [tags] if isinstance(tags, str) else tags
    if not isinstance(params, Mapping) or not isinstance(tags, Iterable | None):
        raise InvalidArgumentError(
            "`params` is not a dictionary, or `tags` not a list",
            'Give such as params={"units": 64}, tags=["baseline"]. For arguments, use vars(args).',
        )
    labels = JobLabels(
        params=[_param(*each) for each in params.items()],
        tags=list(dict.fromkeys(_text("A tag", each) for each in (() if tags is None else tags))),
    )
    counts, size = (len(labels.params), len(labels.tags)), labels.ByteSize()
    if counts[0] > _MAX_PARAMS or counts[1] > _MAX_TAGS or size > _MAX_BYTES:
        raise InvalidArgumentError(
            f"The job has {counts[0]} parameters and {counts[1]} tags, which take {size} bytes",
            f"Give at most {_MAX_PARAMS} and {_MAX_TAGS}, which take at most {_MAX_BYTES} bytes.",
        )
    return labels


def params_in(labels: JobLabels) -> dict[str, Any]:
    kinds = ((each, each.WhichOneof("value")) for each in labels.params)
    return {each.name: getattr(each, kind) if kind else None for each, kind in kinds}
