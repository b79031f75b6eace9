"""The instrument can see what the trials look for."""

import sys

from harness import start_python, wait_until
from sampler import MIB, MemorySampler

CHILD = """
import mmap, sys
private, shared = b"x" * 40 * 2**20, mmap.mmap(-1, 40 * 2**20)
shared.write(private)
sys.stdin.readline()
"""
PARENT = "import subprocess, sys; subprocess.run(sys.argv[1:]); print(flush=True); input()"


def test_a_peak_in_a_child_process_is_counted_after_it_has_passed():
    parent = start_python(PARENT, sys.executable, "-c", CHILD)
    with MemorySampler(parent.pid) as sampler:
        wait_until(lambda: sampler.peak_own > 80 * MIB, "the child's memory is seen")
        print(file=parent.stdin, flush=True)
        parent.stdout.readline()
    assert 0 < sampler.own() < 20 * MIB
    assert 80 * MIB < sampler.peak_own < sampler.peak_pss < 140 * MIB
    parent.communicate("\n")
