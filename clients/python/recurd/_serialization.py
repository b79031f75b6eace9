"""Objects as Keras 3 writes them in configurations. Reading one never imports a module."""

from __future__ import annotations

import contextlib
import contextvars
import inspect
import re
from collections.abc import Iterator, Mapping
from typing import Any, Callable, NamedTuple, TypeVar

import numpy as np

from recurd._files.configs import SHARED_ID as SHARED_ID
from recurd._files.configs import Config as Config
from recurd._files.configs import CustomObjects as CustomObjects
from recurd._files.configs import check_custom_objects
from recurd._reporting import check_constructor
from recurd.errors import InvalidArgumentError, UnsupportedError

_Registered = TypeVar("_Registered", bound=Callable[..., Any])

_registered: dict[str, Any] = {}
_in_scope: contextvars.ContextVar[CustomObjects] = contextvars.ContextVar("custom_objects")

_KERAS_PACKAGES = ("keras", "tensorflow", "tf_keras")


class Whole(NamedTuple):
    """What is known of a whole model while it is written."""

    # The names to write for anonymous functions, and those that were written.
    names: Mapping[Any, str]
    anonymous: set[str]
    # By id(). It keeps each object alive, so that no id is used twice.
    objects: dict[int, tuple[int, Any]]


_written: contextvars.ContextVar[Whole | None] = contextvars.ContextVar("written", default=None)
_noted: contextvars.ContextVar[list[tuple[str, Any]]] = contextvars.ContextVar("noted")
_made: contextvars.ContextVar[dict[Any, Any]] = contextvars.ContextVar("made")


class Configurable:
    """An object that its configuration makes again."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        check_constructor(cls)

    def get_config(self) -> Config:
        return {}

    @classmethod
    def from_config(cls, config: Config) -> Any:
        return cls(**config)

    def _settings(self, *names: str) -> Config:
        return {name: getattr(self, name) for name in names}


def snake_case(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", re.sub(r"\W", "", name))
    return spaced.lower()


def by_name(*classes: type) -> dict[str, Any]:
    """Each class under both of the names that Keras knows it by."""
    return {name: each for each in classes for name in (snake_case(each.__name__), each.__name__)}


def register_keras_serializable(
    package: str = "Custom", name: str | None = None
) -> Callable[[_Registered], _Registered]:
    """A decorator that lets a class or function be loaded without `custom_objects`."""

    def register(each: _Registered) -> _Registered:
        _registered[f"{package}>{name or each.__name__}"] = each
        return each

    return register


def get_custom_objects() -> dict[str, Any]:
    return _registered


@contextlib.contextmanager
def custom_object_scope(custom_objects: CustomObjects | None) -> Iterator[None]:
    check_custom_objects(custom_objects)
    token = _in_scope.set({**_in_scope.get({}), **(custom_objects or {})})
    try:
        yield
    finally:
        _in_scope.reset(token)


def is_custom_object(name: str) -> bool:
    return name in _registered or name in _in_scope.get({})


@contextlib.contextmanager
def writing_a_whole(names: Mapping[Any, str]) -> Iterator[Whole]:
    """Numbers each object, so that one that is described twice can be made once."""
    whole = Whole(names, set(), {})
    token = _written.set(whole)
    try:
        yield whole
    finally:
        _written.reset(token)


@contextlib.contextmanager
def noting_code() -> Iterator[list[tuple[str, Any]]]:
    """Gives a list that gains each function and user's class as it is written, with its name."""
    token = _noted.set([])
    try:
        yield _noted.get()
    finally:
        _noted.reset(token)


@contextlib.contextmanager
def reading_a_whole() -> Iterator[None]:
    token = _made.set({})
    try:
        yield
    finally:
        _made.reset(token)


def serialize(value: Any) -> Any:
    """`value` in the types that json.dumps takes."""
    if isinstance(value, (np.ndarray, np.generic)):
        if value.ndim == 0:
            return value.item()
        contents = {"value": value.tolist(), "dtype": value.dtype.name}
        return {"class_name": "__numpy__", "config": contents}
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, (list, tuple)):
        return (tuple if isinstance(value, tuple) else list)(map(serialize, value))
    if isinstance(value, slice):
        bounds = {"start": value.start, "stop": value.stop, "step": value.step}
        return {"class_name": "__slice__", "config": serialize(bounds)}
    if value is Ellipsis:
        return {"class_name": "__ellipsis__", "config": {}}
    if isinstance(value, Mapping):
        return {key: serialize(each) for key, each in value.items()}
    if inspect.isfunction(value) and value.__name__ != "<lambda>":
        return _entry("builtins", "function", _registered_name(value), "function")
    if inspect.isfunction(value) and (whole := _written.get()):
        name = whole.names.get(value, value.__name__)
        whole.anonymous.add(name)
        _noted.get([]).append((name, value))
        return _entry(None, "function", name, "function")  # With no module, it is never a built-in.
    if inspect.isclass(value) or not hasattr(value, "get_config"):
        raise UnsupportedError(
            f"{value!r} cannot be written in a configuration",
            "Use a named function, or an object with get_config().",
        )
    return _serialize_object(value)


def _serialize_object(value: Any) -> Config:
    kind, config = type(value), serialize(value.get_config())
    package, *path = kind.__module__.split(".")
    if package == "recurd" and kind.__name__ == "Functional":  # Keras does not export it.
        entry = _entry("keras.src.models.functional", kind.__name__, config, kind.__name__)
    elif package == "recurd":
        public = [part for part in path if not part.startswith("_")]
        entry = _entry(".".join(["keras", *public]), kind.__name__, config, None)
    else:
        module = None if package == "__main__" else kind.__module__
        entry = _entry(module, kind.__name__, config, _registered_name(kind))
    for key in ("build_config", "compile_config"):
        extra = getattr(value, f"get_{key}", lambda: None)()
        if extra is not None:
            entry[key] = serialize(extra)
    if whole := _written.get():
        entry[SHARED_ID], _ = whole.objects.setdefault(id(value), (len(whole.objects) + 1, value))
    return entry


def _entry(module: str | None, kind: str, config: Any, registered_name: str | None) -> Config:
    return {
        "module": module,
        "class_name": kind,
        "config": config,
        "registered_name": registered_name,
    }


def _registered_name(value: Any) -> str:
    found = next((name for name, each in _registered.items() if each is value), value.__name__)
    _noted.get([]).append((found, value))
    return found


def deserialize_values(config: Any) -> Any:
    """Restores the arrays, tuples and slices in a configuration, and leaves its objects alone."""
    if isinstance(config, (list, tuple)):
        return (tuple if isinstance(config, tuple) else list)(map(deserialize_values, config))
    if not isinstance(config, dict):
        return config
    kind, contents = config.get("class_name"), config.get("config")
    if kind in ("__numpy__", "__tensor__") and isinstance(contents, dict):
        return np.array(contents["value"], contents["dtype"])
    if kind == "__slice__" and isinstance(contents, dict):
        return slice(contents["start"], contents["stop"], contents["step"])
    if kind == "__ellipsis__":
        return Ellipsis
    if kind == "__tuple__" and isinstance(contents, dict):
        return tuple(deserialize_values(contents["value"]))
    return config if kind else {key: deserialize_values(each) for key, each in config.items()}


def deserialize(
    config: Any, builtins: Mapping[str, Any], what: str, custom_objects: CustomObjects | None = None
) -> Any:
    """The object or function that a name, or what `serialize` gave, stands for."""
    with custom_object_scope(custom_objects):
        if config is None:
            return None
        if isinstance(config, str):
            found = _find([config], builtins, what)
            return found() if inspect.isclass(found) else found
        if not isinstance(config, Mapping) or not isinstance(config.get("class_name"), str):
            raise InvalidArgumentError(
                f"{config!r} does not describe a {what}",
                'Give a name, or a dictionary with "class_name" and "config".',
            )
        kind, contents = config["class_name"], config.get("config") or {}
        if kind == "__lambda__":
            raise UnsupportedError(
                f"This {what} is stored as code, which recurd never runs",
                "Save it as a named function, and give that in `custom_objects`.",
            )
        if kind == "function":
            return deserialize(str(contents), builtins, what)
        package = (config.get("module", "keras") or "").partition(".")[0]
        if package not in _KERAS_PACKAGES:  # A user's Attention is not ours.
            builtins = {name: each for name, each in builtins.items() if name != kind}
        found = _find([config.get("registered_name") or kind, kind], builtins, what)
        if not hasattr(found, "from_config"):
            return found
        key = config.get(SHARED_ID)
        made = {} if key is None else _made.get({})
        if key not in made:
            made[key] = found.from_config(deserialize_values(dict(contents)))
        return made[key]


def _find(names: list[str], builtins: Mapping[str, Any], what: str) -> Any:
    known = {**builtins, **_registered, **_in_scope.get({})}
    for name in (*names, names[0].rpartition(">")[2]):
        if name in known:
            return known[name]
    choices = [name for name in builtins if name.islower()] or list(builtins)
    raise UnsupportedError(
        f"The {what} {names[-1]!r} is not supported",
        f"If it is your own, give it in `custom_objects`. Otherwise use: {', '.join(choices)}.",
    )


def resolve(identifier: Any, builtins: Mapping[str, Any], what: str) -> Any:
    """Keras's `get`: takes a name, a configuration, a class, or the callable itself."""
    if identifier is None or isinstance(identifier, (str, Mapping)):
        return deserialize(identifier, builtins, what)
    if not callable(identifier):
        raise InvalidArgumentError(
            f"{identifier!r} cannot be used as a {what}", "Give a name, an object or a function."
        )
    named = identifier if hasattr(identifier, "__name__") else type(identifier)
    if str(getattr(named, "__module__", "")).partition(".")[0] in _KERAS_PACKAGES:
        raise InvalidArgumentError(
            f"The {what} {named.__name__} is Keras's own", "Import it from recurd."
        )
    return identifier() if inspect.isclass(identifier) else identifier
