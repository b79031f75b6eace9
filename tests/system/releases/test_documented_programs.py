"""A program or command that a release's manual showed still works.

integration/storage/test_released.py opens what each release stored.
"""

import re

import numpy as np
import pytest

import c_library
import example_programs
import recurd
from command_line import report, text
from lab import Lab
from lab_page import follow_lab_page
from manual import NOT_RUN, UPGRADES, blocks_to_run, code_blocks, examples_of, pages_of, unpack
from page_contexts import AFTER, BEFORE
from reader import Reader
from record import RELEASES
from tutorial import check_tutorial

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)


def for_each(name, values_of):
    """Runs a test with each release, and each of the values that the function finds in it."""
    cases = [
        pytest.param(release, value, id=f"{release.name}-{value}")
        for release in RELEASES
        for value in values_of(release)
    ]
    assert cases
    return pytest.mark.parametrize(("release", name), cases)


def pages_with_code(release):
    return [page for page in pages_of(release) if blocks_to_run(release, page)]


def programs(release):
    names = [name.removeprefix("examples/") for name in examples_of(release)]
    return [name for name in names if name not in example_programs.NOT_RUN]


def first_cells(page, heading):
    """The code spans in the first cell of each row of the table that has this heading."""
    rows = page.partition(f"\n| {heading} |")[2].partition("\n\n")[0].splitlines()[2:]
    return [re.findall("`(.*?)`", row.split(" | ")[0]) for row in rows]


def command_forms(release):
    """A row may end with arguments that its commands share, as in `pause`, `resume` `NAME`."""
    forms = []
    for spans in first_cells(pages_of(release)["docs/cli.md"], "Command"):
        shared = spans.pop() if spans[-1][0].isupper() else ""
        forms += [f"{span} {shared}".strip() for span in spans]
    return forms


@for_each("page", pages_with_code)
def test_the_code_on_a_page_works(release, page, make_daemon, tmp_path):
    blocks = blocks_to_run(release, page)
    if page == "docs/lab.md":
        follow_lab_page(blocks, make_daemon)
        return
    reader = Reader(make_daemon, tmp_path)
    for language, block in blocks:
        getattr(reader, f"follow_{language}")(block)
    if reader.python_blocks:
        reader.run_python(BEFORE.get(page, ""), AFTER[page])


@for_each("form", command_forms)
def test_a_command_takes_the_arguments_that_it_took(release, form, make_daemon, tmp_path):
    reader = Reader(make_daemon, tmp_path)
    job = reader.endless_job("job")
    if form.startswith("resume"):
        job.pause()
    values = {"NAME": "job", "USER": job.owner, "TEXT": "laptop", "N": "30", "DEVICE": "cpu"}
    with Lab(reader.daemon) as lab:
        values["ID"] = lab.token("user-a").token.id
    if form.startswith("datasets"):
        recurd.data.upload(np.arange(8, dtype="float32"))
        datasets = report("datasets", RECURD_ADDRESS=reader.daemon.address)["datasets"]
        values["ID"] = min(datasets, key=lambda each: each["size_bytes"])["id"]
    reader.type(f"recurd {form}", **values)


@each_release
def test_the_flags_in_its_tables_are_still_offered(release):
    for page, command in ("docs/daemon.md", "serve"), ("docs/cli.md", "status"):
        cells = first_cells(pages_of(release)[page], "Flag")
        documented = set(re.findall(r"--\w[\w-]*", str(cells)))
        assert set() < documented <= set(re.findall(r"--\w[\w-]*", text(command, "--help")))


@for_each("name", programs)
def test_an_example_learns(release, name, make_daemon, tmp_path):
    program = unpack(release, tmp_path / "release") / "examples" / name
    example_programs.check_example(program, make_daemon, tmp_path)


@each_release
def test_the_tutorial_runs(release, make_daemon, tmp_path):
    notebook = unpack(release, tmp_path / "release") / "examples/tutorial.ipynb"
    # check_tutorial finds the figure by today's label.
    notebook.write_text(
        notebook.read_text().replace("difference in Keras", "difference after loading")
    )
    check_tutorial(notebook, make_daemon, tmp_path)


@each_release
def test_the_c_example_learns_with_either_header(release, make_daemon, tmp_path):
    """With the release's own header, it is laid out as a program that was compiled then."""
    client = unpack(release, tmp_path / "release") / "clients/c"
    prefix, daemon = c_library.install(tmp_path), make_daemon().start()
    for flags in [], ["-I", client / "include"]:
        program = c_library.compile_c(prefix, client / "example/train.c", *flags)
        c_library.check_example(program, daemon.address)


@each_release
def test_the_c_functions_that_it_declared_still_link(release, tmp_path):
    """docs/c.md calls the header the reference, so all of it is promised."""
    header = unpack(release, tmp_path / "release") / "clients/c/include/recurd/client.h"
    declarations = re.findall(r"(?m)^(?!static|typedef)\w[^;{(]*\([^;{]*;", header.read_text())
    names = [re.search(r"(\w+)\(", each)[1] for each in declarations]
    assert "recurd_call" in names
    # A declaration that no longer agrees with today's header does not compile.
    lines = ["#include <recurd/client.h>", *declarations, f"void *all[] = {{{', '.join(names)}}};"]
    (source := tmp_path / "declared.c").write_text("\n".join([*lines, "int main(void) {}"]))
    c_library.compile_c(c_library.install(tmp_path), source)


def test_each_exception_and_upgrade_is_of_something_that_a_release_showed():
    manuals = {release.name: pages_of(release) for release in RELEASES}
    for page, start in NOT_RUN:
        blocks = [each for pages in manuals.values() for _, each in code_blocks(pages[page])]
        assert any(each.startswith(start) for each in blocks), (page, start)
    for name, upgrades in UPGRADES.items():
        assert [old for old in upgrades if old not in "".join(manuals[name].values())] == []
