"""The commands that the daemon may not have applied, or whose results have not all come."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, repeat

from recurd._transport.results import REPLAY_BYTES, Receiver, unasked_results
from recurd._transport.train_call import batches_of
from recurd._types import ELEMENT_BYTES
from recurd.errors import UnavailableError
from recurd.v1.stream_pb2 import Command, Result


class Pending:
    """A command, with the data of those of its steps that may have to be sent again."""

    def __init__(self, command: Command, receiver: Receiver | None) -> None:
        self.command = command
        self.receiver = receiver
        self.data: deque[memoryview] = deque()
        self.replay_bytes = 0
        self._batches = batches_of(command)
        self._step_bytes = self._dropped_bytes = 0
        if self._batches and not self._batches.HasField("samples"):
            sizes = (math.prod(each.shape) for each in self._batches.inputs)
            self._step_bytes = ELEMENT_BYTES * sum(sizes)

    @property
    def steps(self) -> int:
        return self._batches.steps if self._batches else 1

    def add_step(self) -> None:
        assert self._batches and self.receiver
        self._batches.steps += 1
        self.receiver.steps += 1

    def is_done(self, applied: int) -> bool:
        if self.receiver:
            return self.receiver.steps_done == self.receiver.steps
        return applied >= self.command.sequence

    def drop_data(self, applied: int) -> None:
        unneeded = self._steps_settled(applied) * self._step_bytes
        while self.data and self._dropped_bytes + len(self.data[0]) <= unneeded:
            self._dropped_bytes += len(self.data.popleft())

    def recover(self, kept: Sequence[Result], applied: int) -> bool:
        """Takes the results of the steps that were applied. False if some are gone."""
        receiver, steps = self.receiver, self._steps_applied(applied)
        if not receiver or receiver.is_repeatable or not steps:
            return True
        return receiver.recover(kept, receiver.steps - self.steps + steps)

    def start_again(self, applied: int, sequence: int) -> None:
        """Becomes the command for the steps that are left, numbered from `sequence`."""
        self.drop_data(applied)
        settled = self._steps_settled(applied)
        if self.data:
            self.data[0] = self.data[0][settled * self._step_bytes - self._dropped_bytes :]
        self._dropped_bytes, self.command.sequence = 0, sequence
        if self._batches:
            self._batches.steps -= settled
            if self._batches.HasField("samples"):
                self._batches.samples.first += settled * self._batches.inputs[0].shape[0]
        if self.receiver and self.receiver.is_repeatable:
            self.receiver.expect_step_again()

    def _steps_applied(self, applied: int) -> int:
        return min(max(applied + 1 - self.command.sequence, 0), self.steps)

    def _steps_settled(self, applied: int) -> int:
        """Those that will not be sent again."""
        if self.receiver and self.receiver.is_repeatable:
            return self.receiver.steps_done - (self.receiver.steps - self.steps)
        return self._steps_applied(applied)


class Backlog:
    """It holds what the daemon's credit covers, and the few steps that the daemon is working on."""

    def __init__(self, applied: int) -> None:
        self.applied = self.last_sequence = applied
        # What the daemon would have to keep, if none of the results arrived.
        self._replay_bytes = 0
        self._items: deque[Pending | Callable[[], None]] = deque()

    def __bool__(self) -> bool:
        return bool(self._items)

    @property
    def progress(self) -> object:
        """Stays the same while the work gets nowhere. Steps that are repeated do not count."""
        first = self._items[0] if self._items else None
        if isinstance(first, Pending) and first.receiver and first.receiver.is_repeatable:
            return id(first), first.receiver.received_bytes
        return self.applied

    def commands(self) -> list[Pending]:
        return [each for each in self._items if isinstance(each, Pending)]

    def has_room(self, receiver: Receiver) -> bool:
        return (
            not self._replay_bytes or self._replay_bytes + receiver.replay_bytes() <= REPLAY_BYTES
        )

    def add(self, command: Command, receiver: Receiver | None) -> Pending:
        command.sequence = self.last_sequence + 1
        pending = Pending(command, receiver)
        self.last_sequence += pending.steps
        self._items.append(pending)
        self._count(pending)
        return pending

    def add_step(self, receiver: Receiver) -> Pending | None:
        """To the last command, if that is `receiver`'s and there is room for more results."""
        last = self._items[-1] if self._items else None
        if not isinstance(last, Pending) or last.receiver is not receiver:
            return None
        grown = receiver.replay_bytes(receiver.steps + 1)
        if (
            grown > REPLAY_BYTES // 4
            or self._replay_bytes - last.replay_bytes + grown > REPLAY_BYTES
        ):
            return None
        last.add_step()
        self.last_sequence += 1
        self._count(last)
        return last

    def then(self, action: Callable[[], None]) -> None:
        self._items.append(action)
        self._advance()

    def deliver(self, results: Iterable[Result], ready_at: Sequence[float] = ()) -> None:
        self._advance()
        for result, moment in zip(results, chain(ready_at, repeat(None))):
            first = self._items[0] if self._items else None
            if not isinstance(first, Pending) or not first.receiver:
                raise unasked_results()
            first.receiver.ready_at = moment
            first.receiver.receive(result)
            self._advance()

    def recover(self, kept: Iterable[Result]) -> None:
        """Takes what the daemon kept, and leaves the commands that go on from `applied`."""
        by_sequence: dict[int, list[Result]] = defaultdict(list)
        for result in kept:
            by_sequence[result.sequence].append(result)
        for pending in self.commands():
            numbers = range(pending.command.sequence, pending.command.sequence + pending.steps)
            own = [result for number in numbers for result in by_sequence.get(number, ())]
            if not pending.recover(own, self.applied):
                raise UnavailableError(
                    "The connection to the daemon failed, and the results of some steps were lost "
                    f"with it: the daemon keeps only the last {REPLAY_BYTES >> 10} KiB",
                    "The model has kept those steps, and can be used again.",
                )
            self._advance()
        self._renumber()

    def clear(self) -> None:
        self._items.clear()

    def _renumber(self) -> None:
        items, self._items, self.last_sequence = self._items, deque(), self.applied
        for item in items:
            if isinstance(item, Pending):
                if item.is_done(self.applied):
                    self._replay_bytes -= item.replay_bytes
                    continue
                item.start_again(self.applied, self.last_sequence + 1)
                self.last_sequence += item.steps
            self._items.append(item)

    def _count(self, pending: Pending) -> None:
        self._replay_bytes -= pending.replay_bytes
        pending.replay_bytes = pending.receiver.replay_bytes() if pending.receiver else 0
        self._replay_bytes += pending.replay_bytes

    def _advance(self) -> None:
        while self._items:
            first = self._items[0]
            if isinstance(first, Pending) and not first.is_done(self.applied):
                first.drop_data(self.applied)
                return
            self._items.popleft()
            if isinstance(first, Pending):
                self._replay_bytes -= first.replay_bytes
            else:
                first()
