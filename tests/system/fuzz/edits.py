"""Random changes to bytes, to messages and to conversations."""

import collections
import contextlib
import dataclasses
import math
import struct

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError, Message

from conversations import parts_of

_POWERS = [1 << bits for bits in (3, 5, 7, 8, 10, 12, 15, 16, 18, 24, 29, 30, 31, 32, 62, 63, 64)]
INTEGERS = [0, 1, 2, 3, -1, -2, *_POWERS, *(n - 1 for n in _POWERS), *(-n for n in _POWERS)]
REALS = [math.nan, math.inf, -math.inf, 1e308, -1e308, 1e39, 5e-324, 0.5, -0.0, 1 - 1e-16]
TEXTS = ["", ":", "%s%n", "../x", "__metadata__", "\n", "\0", "é" * 64, "x" * 129, "x" * 5000]
_MAX_MENDED_BYTES = 200_000


def new_integer(rng, old):
    near = [old + 1, old - 1, -old, old * 2, old // 2, rng.randint(-7, 9)]
    return rng.choice(rng.choice([near, near, INTEGERS]))


def edit_bytes(rng, data):
    at = rng.randint(0, len(data))
    word = rng.choice([struct.pack("<q", new_integer(rng, 5) >> 2), rng.randbytes(8), b"\xff" * 8])
    word = word[: rng.choice([1, 1, 4, 8])]
    return rng.choice(
        [
            data[:at] + word + data[at + len(word) :],
            data[: at & ~3] + word + data[(at & ~3) + len(word) :],
            data[:at] + word + data[at:],
            data[:at] + data[at + rng.randint(1, 16) :],
            data[:at] + data[rng.randint(0, at) :],
            data[:at],
        ]
    )


def _is_repeated(message, field):
    return hasattr(getattr(message, field.name), "append")


class Editor:
    """It borrows names and whole parts from the conversations that it was shown."""

    def __init__(self, rng, conversations):
        self.rng = rng
        self._donors = collections.defaultdict(list)
        texts = collections.defaultdict(set)
        for request in (r for calls in conversations for call in calls for r in call.requests()):
            for part in parts_of(request):
                self._donors[part.DESCRIPTOR].append(part)
                for field, value in part.ListFields():
                    if field.type == field.TYPE_STRING:
                        texts[field].update([value] if isinstance(value, str) else value)
        self._texts = {field: sorted(texts[field]) for field in texts}

    def _new_text(self, field, old, parts):
        rng = self.rng
        nearby = getattr(rng.choice(parts), "name", "")
        known = self._texts.get(field, TEXTS)
        output = f"{old.partition(':')[0]}:{new_integer(rng, 1)}"
        return rng.choice([nearby, nearby, rng.choice(known), output, rng.choice(TEXTS)])

    def _new_value(self, field, old, parts):
        if field.type == field.TYPE_STRING:
            return self._new_text(field, old or "", parts)
        if field.type == field.TYPE_BYTES:
            return edit_bytes(self.rng, old or b"")
        if field.type == field.TYPE_BOOL:
            return not old
        whole = new_integer(self.rng, int(old) if old and math.isfinite(old) else 0)
        if field.cpp_type == FieldDescriptor.CPPTYPE_DOUBLE:
            return self.rng.choice([float(whole), float(whole), self.rng.choice(REALS)])
        return whole

    def _donor(self, field):
        donors = self._donors[field.message_type]
        return self.rng.choice(donors) if donors else None

    def _edit_list(self, values, field, parts):
        rng, at = self.rng, self.rng.randrange(len(values) + 1)
        choice = rng.random() if at < len(values) else 1
        if choice < 0.2:
            del values[at]
        elif choice < 0.35:
            values.extend([values[at]] * rng.choice([1, 1, 1, 7, 70, 1100]))
        elif not field.message_type:
            values[at : at + 1] = [self._new_value(field, [*values, None][at], parts)]
        elif donor := self._donor(field):
            (values[at] if at < len(values) else values.add()).CopyFrom(donor)

    def edit_message(self, message):
        rng, parts = self.rng, list(parts_of(message))
        part = rng.choice(parts)
        present = [field for field, _ in part.ListFields()]
        if not (fields := [*present, *present, *part.DESCRIPTOR.fields]):
            return
        field = rng.choice(fields)
        old = getattr(part, field.name)
        with contextlib.suppress(ValueError):  # beyond the field's range
            if _is_repeated(part, field):
                self._edit_list(old, field, parts)
            elif not isinstance(old, Message):
                setattr(part, field.name, self._new_value(field, old, parts))
            elif rng.random() < 0.6 and (donor := self._donor(field)):
                old.CopyFrom(donor)
            else:
                part.ClearField(field.name)

    def _edit_call(self, call):
        at = self.rng.randrange(len(call.messages))
        if self.rng.random() < 0.93:
            with contextlib.suppress(DecodeError):
                requests = call.requests()
                self.edit_message(requests[at])
                return call.with_requests(requests)
        edited = edit_bytes(self.rng, call.messages[at])
        messages = self.rng.choice([(edited,), (edited,), (call.messages[at],) * 2])
        return dataclasses.replace(
            call, messages=call.messages[:at] + messages + call.messages[at + 1 :]
        )

    def _stretch(self, calls):
        """Changes one length wherever it stands, so that shapes still agree."""
        old = self.rng.randint(1, 8)
        new = self.rng.choice([1, 2, 17, 64, 257, new_integer(self.rng, old)])
        for call in calls:
            with contextlib.suppress(DecodeError, ValueError):
                requests = call.requests()
                for part in (part for request in requests for part in parts_of(request)):
                    if hasattr(part, "shape"):
                        part.shape[:] = [new if n == old else n for n in part.shape]
                call = call.with_requests(requests)
            yield call

    def edit_conversation(self, calls):
        rng, calls = self.rng, list(calls)
        for _ in range(rng.choice([1, 1, 1, 2, 4])):
            # A long message has more to go wrong.
            weights = [math.sqrt(sum(map(len, each.messages)) + 1) for each in calls]
            [at], choice = rng.choices(range(len(calls)), weights), rng.random()
            if choice < 0.85:
                calls[at] = self._edit_call(calls[at])
            elif choice < 0.93:
                calls = list(self._stretch(calls))
            else:
                calls.insert(rng.randrange(len(calls)), rng.choice([calls[at], calls[-1]]))
        return _mend_data(calls) if rng.random() < 0.8 else calls


def _resize(holder, types, times=1):
    size = 4 * times * sum(math.prod(each.shape) for each in types)
    if holder.data and 0 < size <= _MAX_MENDED_BYTES:
        holder.data = (holder.data * (size // len(holder.data) + 1))[:size]


def _mend_data(calls):
    """Gives data the size that its shapes now call for."""
    types, mended = {}, []
    for call in calls:
        with contextlib.suppress(DecodeError):
            requests = call.requests()
            for request in requests:
                types |= {each.name: each.type for each in getattr(request, "variables", ())}
                for tensor in request.inputs if call.method == "Predict" else ():
                    _resize(tensor, [tensor.type])
                for command in getattr(request, "commands", ()):
                    names = command.write_variables.names
                    _resize(command, [types[name] for name in names if name in types])
                    for batches in (command.train, command.evaluate, command.hold):
                        _resize(command, batches.inputs, batches.steps)
            call = call.with_requests(requests)
        mended.append(call)
    return mended
