"""The instrument can see what the trials look for."""

import sys

from gauge import MIB, Gauge
from harness import start_python, wait_until

CHILD = """
import mmap, sys
private, shared = b"x" * 40 * 2**20, mmap.mmap(-1, 40 * 2**20)
shared.write(private)
sys.stdin.readline()
"""
PARENT = "import subprocess, sys; subprocess.run(sys.argv[1:]); print(flush=True); input()"


def test_a_peak_in_a_child_process_is_counted_after_it_has_passed():
    parent = start_python(PARENT, sys.executable, "-c", CHILD)
    with Gauge(parent.pid) as gauge:
        wait_until(lambda: gauge.peak_own > 80 * MIB, "the child's memory is seen")
        print(file=parent.stdin, flush=True)
        parent.stdout.readline()
    assert 0 < gauge.own() < 20 * MIB
    assert 80 * MIB < gauge.peak_own < gauge.peak_pss < 140 * MIB
    parent.communicate("\n")
