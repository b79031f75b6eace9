"""What became of one of Keras's tests, which tests count, and the table of them all."""

import collections
import fnmatch
import functools
import re
from pathlib import Path

from recurd.errors import UnsupportedError

# JAX is installed, since many tests take the types or values that they expect from it.
ABSENT_FRAMEWORKS = ("tensorflow", "torch", "flax", "grain", "orbax", "tensorboardX")

COUNTED = ("passed", "wrong", "failed", "refused", "differs", "not run")
LEFT_OUT = ("type", "sparse", "quantized", "image", "framework")
LEGEND = """\
share: passed, of all the tests that count. Those are the columns before it:
  wrong: a value or a shape is not as expected; failed: any other error
  refused: recurd refused an operation, or a tensor or graph beyond its limits
  differs: listed in tools/conformance/exclusions.txt
  not run: Keras skips it here, or it needs a framework that is not installed
The columns after it are left out. A test's name or parameters, or Keras's reason
for skipping it, say that it is about:
  type: a type other than float32, int32 and bool; sparse: sparse or ragged tensors
  quantized: quantization; image: image layers; framework: another framework's own features"""

_OTHER_TYPE = r"b?float(8|16|64)|u?int(8|16|64)|uint32|complex(64|128)|mixed_"
# Each is looked for in a test's whole name, and the first that is found settles it.
_NAMES = {
    "image": r"/image_preprocessing/",
    "quantized": r"(?i)::.*(quantiz|gptq|awq|int4|float8)",
    "sparse": r"::SparseTest|::.*(ragged|sparse(?!_(categorical|plus|sigmoid|false)|max))",
    "type": rf"::.*::.*({_OTHER_TYPE})",
    "framework": r"::.*::.*(tf_?data|_tf_|tensorflow|torch|jax|grain|cudnn)",
}
_PARAMETERS = {"type": rf"'({_OTHER_TYPE})'"}
# These are looked for in an error, of which Keras sometimes keeps only the text.
_CAUSES = {
    "refused": r"recurd does not support|none of length 0|has length 0\. An axis|step takes \d+ op",
    "not run": r"(?i)(requires (the )?|\) or |No module named '|needs the framework )"
    + f"({'|'.join(ABSENT_FRAMEWORKS)})",
}
# And these in the reason for which Keras skips a test.
_SKIPS = {
    "sparse": r"(?i)sparse|ragged",
    "type": rf"(?i)complex|string (tensor|dtype|input)|{_OTHER_TYPE}",
    "framework": r"(?i)tensorflow|\btf\b|torch|jax|openvino|cudnn|tpu|multiple devices",
}
# Assertions about something other than numbers: an exception, a warning or the name of a type.
_NOT_ABOUT_VALUES = re.compile(
    r"not raised|not triggered|\" does not match \"|- (float32|int32|bool)\s+\+ "
)


@functools.cache
def _exclusions() -> list[tuple[str, str]]:
    """Each pattern, with the reason above it."""
    blocks = (Path(__file__).parent / "exclusions.txt").read_text().split("\n\n")[1:]
    lines = [block.strip().splitlines() for block in blocks]
    return [(pattern.strip(), reason) for reason, *patterns in lines for pattern in patterns]


def _first_found(patterns: dict[str, str], text: str) -> str | None:
    return next((kind for kind, pattern in patterns.items() if re.search(pattern, text)), None)


def by_name(name: str, parameters: str) -> tuple[str, str] | None:
    """The outcome and its cause, for a test that need not be run."""
    if kind := _first_found(_NAMES, name) or _first_found(_PARAMETERS, parameters):
        return kind, "its name"
    listed = (why for pattern, why in _exclusions() if fnmatch.fnmatchcase(name, f"*{pattern}"))
    return next((("differs", why) for why in listed), None)


def of_skip(skip: BaseException) -> tuple[str, str]:
    return _first_found(_SKIPS, str(skip)) or "not run", str(skip)


def of_error(error: BaseException) -> tuple[str, str]:
    cause = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
    link: BaseException | None = error
    while link:
        if kind := _first_found(_CAUSES, str(link)):
            return kind, cause
        if isinstance(link, UnsupportedError):
            return "refused", cause
        link = link.__cause__ or link.__context__
    is_wrong = isinstance(error, AssertionError) and not _NOT_ABOUT_VALUES.search(str(error))
    return "wrong" if is_wrong else "failed", cause


def table(outcomes: dict[str, str]) -> str:
    """A row for each folder of keras/src, and for each file of its `ops`."""
    rows: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for name, outcome in sorted(outcomes.items()):
        area, *rest = name.partition("::")[0].split("/")[2:]
        rows[f"ops/{rest[0].removesuffix('_test.py')}" if area == "ops" else area][outcome] += 1
    rows["all"] = sum(rows.values(), collections.Counter())
    lines = [["", *COUNTED, "share", *LEFT_OUT]]
    for area, row in rows.items():
        share = row["passed"] / max(sum(row[each] for each in COUNTED), 1)
        counts = [[str(row[each]) for each in group] for group in (COUNTED, LEFT_OUT)]
        lines.append([area, *counts[0], f"{share:.1%}", *counts[1]])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    text = ("  ".join(map(str.rjust, line, widths)) for line in lines)
    return "\n".join([*text, LEGEND])
