"""The daemon's status, and how a notebook shows it."""

from __future__ import annotations

from typing import Any

from recurd._display import markup
from recurd._sizes import size_text
from recurd._text import plain
from recurd.v1 import service_pb2


class DaemonStatus:
    """Each field of `message`, a GetStatusResponse, is also an attribute."""

    def __init__(self, message: service_pb2.GetStatusResponse, address: str) -> None:
        self.message = message
        self._address = address

    def __getattr__(self, name: str) -> Any:
        # A copy is asked for its special methods before it has a message.
        return getattr(vars(self).get("message"), name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self.message.DESCRIPTOR.fields_by_name})

    def __repr__(self) -> str:
        lines = [f"recurd {self.message.version} at {self._address}"]
        for name, used, limit, about in self._stores():
            lines.append(f"  {name}: {_share(used, limit)}{f' ({about})' if about else ''}")
        lines.append("  " + ", ".join(f"{name}: {count}" for name, count in self._counts()))
        return "\n".join(map(plain, [*lines, *self._warnings()]))

    def _repr_html_(self) -> str:
        status = self.message
        rows = [
            (name, _usage_meter(used, limit), _share(used, limit), markup.faint(about))
            for name, used, limit, about in self._stores()
        ]
        return markup.output(
            markup.row(
                markup.strong(f"recurd {status.version}"),
                markup.fact("at", self._address),
                markup.fact("user", status.user + " (admin)" * status.is_admin),
            ),
            markup.table(("", "In use", "", ""), rows),
            markup.row(*(markup.fact(name, count) for name, count in self._counts())),
            *map(markup.notice, self._warnings()),
        )

    def _stores(self) -> list[tuple[str, int, int, str]]:
        """Each one's name, bytes in use, limit and description."""
        status, host = self.message, self.message.host_memory
        return [
            *(
                (each.name, each.memory.used_bytes, each.memory.limit_bytes, each.description)
                for each in status.devices
            ),
            (
                "Host memory",
                host.used_bytes,
                host.limit_bytes,
                f"limit: {status.host_limit_source}",
            ),
            ("Data on disk", status.dataset_bytes, status.dataset_quota_bytes, ""),
        ]

    def _counts(self) -> list[tuple[str, int]]:
        status = self.message
        return [
            ("models in memory", status.workspaces),
            ("jobs running", status.running_jobs),
            ("jobs queued", status.queued_jobs),
            ("calls waiting", status.waiting_calls),
        ]

    def _warnings(self) -> list[str]:
        found = [self.message.shortage] if self.message.shortage else []
        for device in self.message.devices:
            found += [f"{device.name} is drained, and takes no work."] * device.is_drained
            found += device.warnings
        return found


def _share(used: int, limit: int) -> str:
    # A device's limit is not known until its worker has started.
    return f"{size_text(used)} of {size_text(limit)}" if limit else size_text(used)


def _usage_meter(used: int, limit: int) -> markup.Markup:
    fraction = used / limit if limit else 0
    return markup.meter(fraction, markup.ORANGE if fraction > 0.9 else markup.BLUE, "120px")
