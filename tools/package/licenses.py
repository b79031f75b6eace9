"""Gathers the licences of bundled libraries from the conda packages that they came in."""

import json
import re
import shutil
from collections import defaultdict
from pathlib import Path
from typing import Any

# GCC's packages carry only their exception to it, and the LGPL's third version builds on it.
GPL_3 = Path(__file__).with_name("GPL-3.0.txt")
# SQLite is in the public domain.
NEEDS_NO_TEXT = {"blessing"}
PREFACE = """\
recurd comes with these libraries, as conda-forge built them, but for their symbol tables and the
paths in them. Each is a shared library that you may replace. Its licence is in the directory of
its name, beside the recipe that names its source and has the patches that it was built with, where
the licence asks for that. The last entry is no shared library: it is a script inside the program,
which draws the charts of the web page.
"""
UPLOT = Path(__file__).parents[2] / "third_party/uplot"


def _records(prefix: Path) -> dict[Path, Path]:
    """For each file of a prefix, the record of its package."""
    return {
        prefix / file: record
        for record in prefix.glob("conda-meta/*.json")
        for file in json.loads(record.read_text())["files"]
    }


def _copy_texts(package: dict[str, Any], prefix: Path, to: Path) -> None:
    info = Path(package["extracted_package_dir"], "info")
    if not info.is_dir():
        raise SystemExit(
            f"The licence of {package['name']} was in conda's cache, at {info}, which has been "
            f"cleaned. Delete {prefix}, and the same command fetches both again."
        )
    to.mkdir(parents=True, exist_ok=True)
    if (info / "licenses").is_dir():
        shutil.copytree(info / "licenses", to, dirs_exist_ok=True)
    for file in package["files"]:
        if file.startswith("share/licenses/"):
            shutil.copyfile(prefix / file, to / Path(file).name)
    if not any(to.iterdir()):
        if package["license"] not in NEEDS_NO_TEXT:
            raise SystemExit(f"{package['name']} has no licence text, so it cannot be bundled.")
        to.rmdir()
    if "GPL-3" in package["license"]:
        shutil.copy(GPL_3, to)
    if "GPL" in package["license"] and "exception" not in package["license"]:
        shutil.copytree(info / "recipe", to / "recipe", dirs_exist_ok=True)


def _add_uplot(to: Path) -> str:
    """Gives its entry."""
    (to / "uplot").mkdir(parents=True, exist_ok=True)
    shutil.copy(UPLOT / "LICENSE", to / "uplot")
    version = re.findall(r"\(v([\d.]+)\)", (UPLOT / "uPlot.iife.min.js").read_text())[0]
    return f"uplot {version}: MIT\n"


def write_licenses(libraries: dict[str, Path], toolchain: Path, to: Path) -> None:
    """Makes a directory in `to` for each package, and an index of them."""
    prefixes = {toolchain / path.relative_to(toolchain).parts[0] for path in libraries.values()}
    records = {file: record for prefix in prefixes for file, record in _records(prefix).items()}
    names_by_record = defaultdict(list)
    for name, path in sorted(libraries.items()):
        if path not in records:
            raise SystemExit(f"{path} is from no conda package, so its licence is unknown.")
        names_by_record[records[path]].append(name)

    entries = [PREFACE]
    for record, names in names_by_record.items():
        package = json.loads(record.read_text())
        _copy_texts(package, record.parents[1], to / package["name"])
        heading = f"{package['name']} {package['version']}: {package['license']}\n"
        entries.append(heading + "".join(f"    {name}\n" for name in names))
    entries.append(_add_uplot(to))
    (to / "README").write_text("\n".join(entries))
