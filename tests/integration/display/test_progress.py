"""Progress in a terminal and in a log. test_notebook.py has it in Jupyter."""

import fcntl
import io
import os
import pty
import re
import struct
import termios
import threading
from contextlib import redirect_stderr, redirect_stdout, suppress

import pytest

from recurd._display import progress
from recurd._display.console import say
from recurd._display.formatting import duration
from recurd._display.progress import ProgressBar
from recurd.callbacks import LambdaCallback
from small_models import small_data, small_model

# With a hook for batches, the daemon answers after each.
EACH_BATCH = [LambdaCallback(on_train_batch_end=lambda batch, logs: None)]


@pytest.fixture(autouse=True)
def always_due(monkeypatch):
    monkeypatch.setattr(progress, "_REDRAW_SECONDS", 0)


def in_terminal(columns, action):
    """What it wrote there, to either stream."""
    screen, line = pty.openpty()
    fcntl.ioctl(line, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    pieces = []

    def read():
        with suppress(OSError):
            while piece := os.read(screen, 4096):
                pieces.append(piece)

    reader = threading.Thread(target=read)
    reader.start()
    with (
        open(line, "w", encoding="utf-8") as stream,
        redirect_stdout(stream),
        redirect_stderr(stream),
    ):
        action()
    reader.join()
    os.close(screen)
    return b"".join(pieces).decode()


def left_on_screen(written):
    lines = []
    for line in written.split("\r\n"):
        shown = ""
        for part in line.split("\r"):
            shown = part + shown[len(part) :]
        lines.append(shown.rstrip())
    return lines


def fit(**options):
    small_model().fit(*small_data(), 4, 2, callbacks=EACH_BATCH, **options)


@pytest.mark.parametrize("columns", [30, 200])
def test_a_terminal_gets_a_moving_bar_that_never_wraps(connection, columns):
    written = in_terminal(columns, fit)
    moving = re.findall(r"\r([^\r\n]*)(?=\r[^\n])", written)
    assert any(each.startswith("3/6 [==========....") for each in moving)
    assert max(map(len, moving)) < columns
    lines = left_on_screen(written)
    assert lines[::2] == ["Epoch 1/2", "Epoch 2/2", ""]
    for line in lines[1::2]:
        assert re.fullmatch(r"6/6 \[={20}\] \w+, \w+/step on cpu - loss: [\d.]+", line)


def test_wide_characters_take_two_columns():
    written = in_terminal(60, lambda: ProgressBar(9, 1).update(1, "cpu", lambda: {"損" * 40: 1}))
    assert 58 <= len(written.strip("\r")) + written.count("損") <= 59


def test_a_notice_takes_the_place_of_a_moving_bar():
    def interrupted():
        ProgressBar(9, 1).update(1, "cpu", dict)
        say("notice")

    assert left_on_screen(in_terminal(80, interrupted)) == ["recurd: notice", ""]


def test_a_log_gets_whole_lines_and_hears_of_a_long_epoch(connection, capsys, monkeypatch):
    monkeypatch.setattr(progress, "_LOG_SECONDS", float("inf"))
    fit()
    assert len(capsys.readouterr().out.splitlines()) == 4
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0)
    fit()
    log = capsys.readouterr().out
    assert "\r" not in log and len(re.findall(r"^3/6 .* left, .* loss", log, re.MULTILINE)) == 2
    fit(verbose=2)
    assert len(capsys.readouterr().out.splitlines()) == 4


def test_a_name_that_the_logs_encoding_lacks_is_spelt_out():
    log = io.TextIOWrapper(io.BytesIO(), "ascii")
    with redirect_stdout(log):
        ProgressBar(1, 2).finish(1, "cpu", {"é": 1})
    assert log.buffer.getvalue().endswith(b"- \\xe9: 1.0000\n")


def test_times_are_easy_to_read():
    times = {2e-5: "20us", 0.25: "250ms", 59.4: "59s", 59.6: "1m00s", 754: "12m34s", 7500: "2h05m"}
    assert {each: duration(each) for each in times} == times
