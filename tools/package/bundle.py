"""Frees programs from the toolchain that built them, by giving them copies of its libraries.

It needs the toolchain's strip and patchelf on PATH.
"""

import argparse
import os
import re
import shutil
import subprocess
from pathlib import Path

from licenses import write_licenses


def toolchain_libraries(files: list[Path], toolchain: Path) -> dict[str, Path]:
    """What the files load, by name. All else that they load is glibc."""
    listing = subprocess.check_output(["ldd", *files], text=True)
    if missing := re.findall(r"(\S+) => not found", listing):
        raise SystemExit(f"The toolchain lacks {', '.join(sorted(set(missing)))}; build again.")
    found = {name: Path(path) for name, path in re.findall(r"(\S+) => (.+) \(0x", listing)}
    return {name: path.resolve() for name, path in found.items() if toolchain in path.parents}


def blank_out(file: Path, toolchain: Path) -> None:
    """OpenSSL, for one, reads settings and loads modules from the prefix that it was installed in.

    On another machine anybody might own that path. Its replacement has the same length.
    """
    path = os.fsencode(toolchain)
    file.write_bytes(
        file.read_bytes().replace(path, b"/dev/null".ljust(len(path), b"/")[: len(path)])
    )


def relocate(file: Path, libraries: Path, toolchain: Path, strip: str) -> None:
    subprocess.run([strip, "--strip-unneeded", file], check=True)
    blank_out(file, toolchain)
    # An RPATH, unlike a RUNPATH, outranks the machine's LD_LIBRARY_PATH.
    rpath = Path("$ORIGIN", os.path.relpath(libraries, file.parent))
    subprocess.run(["patchelf", "--force-rpath", "--set-rpath", rpath, file], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--toolchain", type=Path, required=True)
    parser.add_argument("--strip", required=True, help="the program")
    parser.add_argument("--libraries", type=Path, required=True, help="where the copies go")
    parser.add_argument("--licenses", type=Path, required=True, help="where their licences go")
    parser.add_argument("--opened", type=Path, action="append", default=[], help="with dlopen")
    parser.add_argument("files", type=Path, nargs="+", help="changed in place")
    options = parser.parse_args()

    libraries = toolchain_libraries(options.files + options.opened, options.toolchain)
    libraries |= {path.name: path.resolve() for path in options.opened}
    write_licenses(libraries, options.toolchain, options.licenses)
    options.libraries.mkdir(parents=True, exist_ok=True)
    copies = [shutil.copyfile(path, options.libraries / name) for name, path in libraries.items()]
    for file in [*options.files, *copies]:
        relocate(file, options.libraries, options.toolchain, options.strip)


if __name__ == "__main__":
    main()
