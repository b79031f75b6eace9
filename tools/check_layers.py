"""Checks that the C sources keep to their layers. `./dev lint includes` runs it."""

import graphlib
import os
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import NamedTuple

# From top to bottom. A folder may include from itself and from the lines below it, so folders that
# share a line do not include each other. `/*` makes a folder and those inside it one layer. Every
# folder that holds sources must be listed.
LAYERS = """
    clients/c/example
    clients/c
    src
    src/cli/top  src/cli/backup  src/cli/doctor  src/cli/certificate
    src/cli/commands
    src/cli
    src/cli/output
    clients/c/include/recurd

    src/server
    src/server/rpc  src/server/http
    src/server/metrics
    src/server/jobs
    src/server/workers  src/server/transport
    src/server/auth
    src/server/storage
    src/server/system
    src/server/config

    src/worker/*
    src/wire

    src/engine/backend/selection
    src/engine/backend/selftest
    src/engine/runtime/snapshots
    src/engine/runtime
    src/engine/compiler/*
    src/engine/graph
    src/engine/graph/ops/*
    src/engine/backend/cpu/*  src/engine/backend/cuda/*  src/engine/backend/opencl
    src/engine/backend/gpu  src/engine/backend/executor
    src/engine/backend
    src/engine/ir
    src/engine/backend/kernels/*

    src/memory
    src/base
"""

# Headers that only these sources may include, wherever the layers put them.
RESTRICTED = {"src/server/server.h": r"src/server/(rpc/.*|[^/]*\.c)"}

# The worker's modules take its whole state, so they and the header that declares it include each
# other. That header has no functions.
CYCLE_EXEMPT = {"src/worker/worker.h"}


class Ban(NamedTuple):
    """Each field but the reason holds patterns, with spaces between. A `*` also matches slashes."""

    reason: str
    sources: str
    headers: str
    allowed: str = ""


# What the order of the layers alone would allow.
BANS = [
    Ban("the worker is a process of its own", "src/server/* src/cli/*", "src/worker/*"),
    Ban(
        "the server knows nothing of a back end's internals",
        "src/server/*",
        "src/engine/backend/*/*",
        allowed="*/backend.h */selection.h",
    ),
    Ban(
        "the engine reaches a back end only through backend.h",
        "src/engine/runtime/* src/engine/compiler/* src/engine/graph/*",
        "src/engine/backend/*/*",
        allowed="src/engine/backend/kernels/* src/engine/backend/executor/executor.h",
    ),
    Ban(
        "the engine, memory and base know nothing of gRPC or protobuf",
        "src/engine/* src/memory/* src/base/*",
        "grpc/* grpcpp/* protobuf-c/* google/protobuf/* *.pb-c.h",
    ),
    Ban("the C client includes only base", "clients/c/*", "src/*", allowed="src/base/*"),
]

MAX_SOURCES_IN_A_FOLDER = 32
TREES = ["src", "clients/c"]
INCLUDE_PATH = ["src", "clients", "clients/c/include"]
SUFFIXES = {".c", ".h", ".cu", ".cl"}
INCLUDE = re.compile(r'\s*#\s*include\s*([<"])([^>"]+)[>"]')


class Include(NamedTuple):
    source: str
    line: int
    header: str  # from the repository's root if it is ours, and otherwise as written
    is_ours: bool

    def __str__(self) -> str:
        return f"{self.source}:{self.line} includes {self.header}"


def folder_of(path: str) -> str:
    return str(PurePosixPath(path).parent)


def layer_of(path: str) -> str:
    """As LAYERS writes it."""
    trees = (each for each in LAYERS.split() if each.endswith("/*"))
    return next((each for each in trees if fnmatchcase(path, each)), folder_of(path))


def matches(path: str, patterns: str) -> bool:
    return any(fnmatchcase(path, pattern) for pattern in patterns.split())


def read_includes(root: Path, sources: set[str]) -> Iterator[Include]:
    for source in sorted(sources):
        for number, line in enumerate((root / source).read_text("utf-8").splitlines(), 1):
            if found := INCLUDE.match(line):
                bracket, name = found.groups()
                folders = ([folder_of(source)] if bracket == '"' else []) + INCLUDE_PATH
                paths = (os.path.normpath(f"{folder}/{name}") for folder in folders)
                ours = next((path for path in paths if path in sources), None)
                yield Include(source, number, ours or name, ours is not None)


def check_folders(sources: set[str], depths: dict[str, int]) -> Iterator[str]:
    for folder, count in sorted(Counter(map(folder_of, sources)).items()):
        if layer_of(f"{folder}/any.c") not in depths:
            yield f"{folder} has no layer: give it a line in LAYERS"
        if count > MAX_SOURCES_IN_A_FOLDER:
            yield f"{folder} has {count} sources, and the limit is {MAX_SOURCES_IN_A_FOLDER}"


def check_include(include: Include, depths: dict[str, int]) -> Iterator[str]:
    source, header = include.source, include.header
    upper, lower = layer_of(source), layer_of(header)
    crosses_layers = include.is_ours and upper != lower and {upper, lower} <= depths.keys()
    if header in RESTRICTED:
        if not re.fullmatch(RESTRICTED[header], source):
            yield f"{include}, which is only for {RESTRICTED[header]}"
    elif crosses_layers and depths[lower] <= depths[upper]:
        yield f"{include}, but {lower} is not below {upper}"
    for ban in BANS:
        is_banned = matches(header, ban.headers) and not matches(header, ban.allowed)
        if is_banned and matches(source, ban.sources):
            yield f"{include}, but {ban.reason}"


def check_cycles(includes: list[Include]) -> Iterator[str]:
    """Within each layer. The files that share a stem, such as x.c and x.h, are one module."""
    users: dict[str, list[str]] = defaultdict(list)
    for include in includes:
        user, used = (os.path.splitext(path)[0] for path in (include.source, include.header))
        is_neighbor = include.is_ours and layer_of(user) == layer_of(used) and user != used
        if is_neighbor and include.source not in CYCLE_EXEMPT and user not in users[used]:
            users[used].append(user)
    while True:
        try:
            graphlib.TopologicalSorter(users).prepare()
            return
        except graphlib.CycleError as error:
            cycle: list[str] = error.args[1]
        start = cycle.index(min(cycle))
        names = " -> ".join(
            PurePosixPath(each).name for each in cycle[start:-1] + cycle[: start + 1]
        )
        yield f"{layer_of(cycle[0])} has a cycle of includes: {names}"
        users[cycle[1]].remove(cycle[0])


def find_faults(root: Path) -> list[str]:
    sources = {
        path.relative_to(root).as_posix()
        for tree in TREES
        for path in (root / tree).rglob("*")
        if path.suffix in SUFFIXES
    }
    if not sources:
        return [f"{root} has no sources under {' or '.join(TREES)}"]
    lines = enumerate(LAYERS.splitlines())
    depths = {folder: depth for depth, line in lines for folder in line.split()}
    includes = list(read_includes(root, sources))
    return [
        *check_folders(sources, depths),
        *(fault for include in includes for fault in check_include(include, depths)),
        *check_cycles(includes),
    ]


def main() -> int:
    faults = find_faults(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1])
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
