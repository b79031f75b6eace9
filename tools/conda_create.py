"""Creates a conda-forge prefix with py-rattler, where there is no micromamba, mamba or conda."""

import argparse
import asyncio
import os
from pathlib import Path

import rattler

CHANNELS = ["conda-forge"]


async def create(prefix: Path, specs: list[str], cache: Path, *, no_deps: bool) -> None:
    records = await rattler.solve(
        CHANNELS,
        specs,
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    if no_deps:
        named = {rattler.MatchSpec(spec).name.normalized for spec in specs}
        records = [record for record in records if record.name.normalized in named]
    await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prefix", type=Path, required=True)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--no-deps", action="store_true")
    parser.add_argument("specs", nargs="+")
    options = parser.parse_args()
    asyncio.run(create(options.prefix, options.specs, options.cache, no_deps=options.no_deps))
    # rattler's threads outlive the work, and sometimes crash an interpreter that is shutting down.
    os._exit(0)


if __name__ == "__main__":
    main()
