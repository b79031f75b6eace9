"""What the users' programs share.

Given a seed, a program does its tasks at random for ever, and otherwise each of them once. A task
that ends prints its name and a digest of its result, which must always be the same.
"""

import hashlib
import itertools
import os
import random
import sys

import recurd

REASON = "the soak's admin wants it"
SHARED_MODEL = "owner/shared"
_numbers = itertools.count()


def new_name():
    return f"{os.getpid()}-{next(_numbers)}"


def main(tasks, start_afresh):
    if sys.argv[1:]:
        rng, choices = random.Random(sys.argv[1]), tasks
        tasks = (rng.choice(choices) for _ in itertools.count())
    for task in tasks:
        start_afresh()
        try:
            outcome = hashlib.sha256(b"".join(each.tobytes() for each in task())).hexdigest()
        except recurd.Error as error:
            outcome = f"{type(error).__name__}: {error.cause}"
        # In one piece, since all the clients share the file.
        os.write(sys.stdout.fileno(), f"{task.__name__} {outcome}\n".encode())
