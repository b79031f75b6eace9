"""A published model, from any program: finding it, predicting with it, sharing and deleting it."""

from __future__ import annotations

import contextlib
import threading
from typing import Any, NoReturn

from recurd._arguments import whole_number
from recurd._display.progress import verbosity
from recurd._published.instance import Instance
from recurd._reporting import briefly
from recurd._text import plain
from recurd._training.feeds import optional_count
from recurd._transport.connection import Connection
from recurd._transport.discovery import connection_with_jobs
from recurd._transport.rpc import Method
from recurd._types import Shape
from recurd.errors import InvalidArgumentError, NotFoundError, WrongArgumentError
from recurd.v1 import model_pb2

_MAX_NAME_BYTES = 128
_MAX_VERSION = 2**32 - 1


def _checked_text(what: str, text: object) -> str:
    with contextlib.suppress(UnicodeError):
        if isinstance(text, str) and 0 < len(text.encode()) <= _MAX_NAME_BYTES and "\0" not in text:
            return text
    raise InvalidArgumentError(
        f"{what} cannot be {text!r}", f"Give text of 1 to {_MAX_NAME_BYTES} bytes."
    )


def checked_model_name(name: object) -> str:
    text = _checked_text("A model's name", name)
    if "/" in text:
        raise InvalidArgumentError(
            f"A model's name cannot be {name!r}", "Leave out the slash, which follows its owner."
        )
    return text


@briefly
def model(name: str, version: int | None = None, *, seed: int | None = None) -> PublishedModel:
    """A published model: "NAME" for your own, or "OWNER/NAME". By default its latest version.

    `seed` chooses the random numbers of a model that draws any as it predicts.
    """
    owner, slash, bare = name.rpartition("/") if isinstance(name, str) else ("", "", name)
    wanted = model_pb2.ModelName(
        name=checked_model_name(bare),
        owner=_checked_text("A model's owner", owner) if slash else "",
        version=0 if version is None else min(whole_number("version", version), _MAX_VERSION),
    )
    connection = connection_with_jobs()
    opened = _open(connection, wanted)
    found = PublishedModel(connection, opened.model)
    found._take(opened, None if seed is None else whole_number("seed", seed, 0))
    return found


@briefly
def published_models() -> list[PublishedModel]:
    """Each version that you may use, oldest first: your own, and those shared with you."""
    connection, request = connection_with_jobs(), model_pb2.ListModelsRequest()
    method = Method(connection._service(), "ListModels", model_pb2.ListModelsResponse)
    found: list[PublishedModel] = []
    while True:
        response = method(request)
        found += (PublishedModel(connection, each) for each in response.models)
        if not response.next_page:
            return found
        request.page = response.next_page


def _open(connection: Connection, name: model_pb2.ModelName) -> model_pb2.OpenModelResponse:
    method = Method(connection._service(), "OpenModel", model_pb2.OpenModelResponse)
    return method(model_pb2.OpenModelRequest(model=name))


class PublishedModel:
    """One version of a published model. Made by `recurd.model` and `model.publish`.

    Dropping it frees the memory that it has on the daemon, and does nothing to the model.
    `is_public` and `shared_with` are as it last saw them.
    """

    def __init__(self, connection: Connection, found: model_pb2.Model) -> None:
        self.name, self.owner, self.version = found.name, found.owner, found.version
        self.published_at, self.size_bytes = found.published_at, found.size_bytes
        self.is_public, self.shared_with = found.is_public, list(found.shared_with)
        self._connection = connection
        self._opening = threading.Lock()
        self._instance: Instance | None = None

    def __repr__(self) -> str:
        return f"<recurd.PublishedModel {self._title}>"

    def __reduce__(self) -> NoReturn:
        name = f"{self.owner}/{self.name}"
        raise WrongArgumentError(
            "A published model cannot be pickled or copied",
            f"Call recurd.model({name!r}, {self.version}) where it is needed.",
        )

    @property
    def input_shapes(self) -> dict[str, Shape]:
        """By the name of each input. None marks an axis that may have any length."""
        return {each.name: each.shape for each in self._opened().inputs}

    @briefly
    def predict(self, x: Any, batch_size: int | None = None, verbose: int | str = 0) -> Any:
        """What the author's `predict` gave for arrays. It shows no progress, whatever `verbose`."""
        verbosity(verbose)
        return self._opened().predict(x, optional_count("batch_size", batch_size))

    @briefly
    def predict_on_batch(self, x: Any) -> Any:
        """All of `x` in one step."""
        return self._opened().predict_on_batch(x)

    __call__ = predict_on_batch

    @briefly
    def reset_states(self) -> None:
        """Zeroes the state of stateful layers, which this object alone holds."""
        self._opened().reset_states()

    @briefly
    def share(self, *users: str, everyone: bool = False) -> None:
        """Lets those users, or everyone, predict with all the model's versions."""
        self._change_sharing(users, everyone, revoke=False)

    @briefly
    def unshare(self, *users: str, everyone: bool = False) -> None:
        """Takes that back at once. With `everyone`, the model becomes private."""
        self._change_sharing(users, everyone, revoke=True)

    @briefly
    def delete(self, *, all_versions: bool = False) -> None:
        """Deletes this version, or the whole model."""
        self._refuse_if_replaced()
        name = self._name(0 if all_versions else self.version)
        request = model_pb2.DeleteModelRequest(model=name, all_versions=bool(all_versions))
        method = Method(self._connection._service(), "DeleteModel", model_pb2.DeleteModelResponse)
        method(request, repeatable=False)

    @property
    def _title(self) -> str:
        return f"{plain(self.owner)}/{plain(self.name)}, version {self.version}"

    def _name(self, version: int) -> model_pb2.ModelName:
        return model_pb2.ModelName(name=self.name, owner=self.owner, version=version)

    def _take(self, opened: model_pb2.OpenModelResponse, seed: int | None) -> Instance:
        self._instance = Instance(self._connection, opened, f"The model {self._title},", seed)
        return self._instance

    def _opened(self) -> Instance:
        with self._opening:
            if self._instance:
                return self._instance
            opened = _open(self._connection, self._name(self.version))
            self._check_is_same(opened.model)
            return self._take(opened, None)

    def _check_is_same(self, found: model_pb2.Model) -> None:
        """Numbers start again once a name's last version has been deleted."""
        if found.published_at != self.published_at:
            raise NotFoundError(
                f"The model {self._title}, has been deleted, and another has its name",
                "Call recurd.model again to get that one.",
            )

    def _refuse_if_replaced(self) -> None:
        try:
            found = _open(self._connection, self._name(self.version)).model
        except NotFoundError:
            return
        self._check_is_same(found)

    def _change_sharing(self, users: tuple[str, ...], everyone: bool, revoke: bool) -> None:
        request = model_pb2.ShareModelRequest(
            model=self._name(0),
            users=[_checked_text("A user's name", each) for each in users],
            everyone=bool(everyone),
            revoke=revoke,
        )
        self._refuse_if_replaced()
        method = Method(self._connection._service(), "ShareModel", model_pb2.ShareModelResponse)
        latest = method(request, repeatable=not revoke).model
        self.is_public, self.shared_with = latest.is_public, list(latest.shared_with)
