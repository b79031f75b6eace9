"""The programs of docs/publishing.md, in Python, in C and with grpcurl."""

import base64
import os
import re
import subprocess

import numpy as np

import recurd
from c_library import compile_c, install
from harness import ROOT
from scraping import objects, with_grpcurl

PAGE = (ROOT / "docs/publishing.md").read_text()


def blocks(language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", PAGE)


def test_each_language_gives_the_authors_bits(make_lab, tmp_path):
    lab, x = make_lab(), np.float32([[[1], [2], [3]]])
    anns, bobs = blocks("python")
    with lab.connect("user-a"):
        stack = [recurd.Input((8, 1)), recurd.layers.LSTM(4), recurd.layers.Dense(1)]
        model = recurd.Sequential(stack)
        exec(anns, {"model": model})
        expected = np.array(stack[2](stack[1](x)))
    with lab.connect("user-b"):
        exec(bobs, names := {"x": x})
    assert names["y"] == expected

    address, token = lab.daemon.addresses[-1], lab.token("user-b").secret
    [script], [program] = blocks("sh"), blocks("c")
    done = with_grpcurl(script, address, RECURD_TOKEN=token)
    assert done.returncode == 0, done.stderr
    opened, predicted = objects(done.stdout)
    assert opened["signature"]["inputs"][0]["type"]["shape"] == ["-1", "-1", "1"]
    assert base64.b64decode(predicted["outputs"][0]["data"]) == expected.tobytes()

    (source := tmp_path / "predict.c").write_text(program)
    printed = subprocess.check_output(
        compile_c(install(tmp_path), source, "-std=c11", "-Wall"),
        env=os.environ | {"RECURD_ADDRESS": address, "RECURD_TOKEN": token},
        text=True,
    )
    assert printed == f"{expected.item():.9g}, from version 1\n"
