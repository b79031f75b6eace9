"""Lists what programs can rely on: Python's and C's names, the subcommands and their flags."""

import importlib
import inspect
import pkgutil
import re
import subprocess

import recurd
from harness import ROOT, binary

# The client's modules share these. They are in no manual, and are not promised.
_INTERNAL = """check_path checked_states encode encoded_dtype encoded_shape gates graph_key is_ours
    key needs_batches of on_divergence relabelled resize_states settle shows_every_frame source spec
    state_rows users_frames with_mask"""
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def _parameters(thing):
    """The names that can be given by position, in order; then the others, after a star."""
    try:
        parameters = inspect.signature(thing).parameters.values()
    except (TypeError, ValueError):
        return []
    named = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
    return (
        [each.name for each in parameters if each.kind in _POSITIONAL] + ["*"] * bool(named) + named
    )


def _is_ours(thing):
    return getattr(thing, "__module__", "").startswith("recurd")


def python_names():
    found = _reachable()
    return {name: found[name] for name in found if name.rpartition(".")[2] not in _INTERNAL.split()}


def _reachable():
    found, listed = {}, set()
    names = [each.name for each in pkgutil.walk_packages(recurd.__path__, "recurd.")]
    for name in ["recurd", *(each for each in names if "._" not in each and ".v1" not in each)]:
        module = importlib.import_module(name)
        own = [n for n, each in vars(module).items() if getattr(each, "__module__", "") == name]
        for member in sorted(getattr(module, "__all__", own)):
            thing = getattr(module, member)
            if not member.startswith("_"):
                found[f"{name}.{member}"] = _parameters(thing)
            if inspect.isclass(thing) and _is_ours(thing):
                for base in filter(_is_ours, thing.__mro__[::-1]):
                    for method in sorted(n for n in vars(base) if not n.startswith("_")):
                        if (id(vars(base)[method]), method) not in listed:
                            found[f"{name}.{member}.{method}"] = _parameters(getattr(thing, method))
                        listed.add((id(vars(base)[method]), method))
    return found


def look_up(name):
    return _parameters(pkgutil.resolve_name(name))


def other_names():
    def help_of(*command):
        return subprocess.check_output([binary(), *command, "--help"], text=True)

    found = set()
    for command in re.findall(r"^  (\w+) ", help_of(), re.MULTILINE):
        found.add(f"recurd {command}")
        found |= {
            f"recurd {command} {flag}" for flag in re.findall(r"--\w[\w-]+", help_of(command))
        }
    header = (ROOT / "clients/c/include/recurd/client.h").read_text()
    header = " ".join(re.sub(r"(?s:/\*.*?\*/)|(?m:^#.*)", "", header).split())
    found |= {f"C: {each.strip()}" for each in re.findall(r"(?:[^;{}]|\{[^{}]*\})+;", header)}
    return sorted(found)
