"""A release's manual and examples as they stood, less what cannot run, and with its upgrades."""

import re
import tarfile

# Blocks that are not run, by page and by how they begin.
NOT_RUN = {
    ("README.md", "./dev demo"): "It builds a checkout.",
    ("README.md", "pip install"): "It installs a checkout; system/packages does that.",
    ("docs/c.md", "./dev build"): "It installs a checkout. The C example is built as it says.",
    ("docs/deploy.md", "import numpy"): "It needs a Ray cluster. ./dev test ray runs today's copy.",
    ("docs/deploy.md", "./dev package"): "It builds an image; ./dev test image does that.",
    ("docs/deploy.md", "export GRAFANA"): "It needs Docker.",
    ("docs/deploy.md", "kubectl apply"): "It needs a cluster, and applies today's manifests.",
    ("docs/deploy.md", "recurd certificate"): "It needs a cluster, and installs today's chart.",
    ("docs/examples.md", "./dev example"): "It builds a checkout. The examples themselves are run.",
    ("docs/install.md", ""): "They install today's packages; system/packages does that.",
    ("docs/lab.md", "./dev package"): "It installs the .deb; ./dev installs does that.",
    ("docs/lab.md", "ssh -N"): "It needs an SSH server.",
    ("docs/lab.md", 'import recurd\n\nrecurd.connect("127.'): "It needs that SSH tunnel.",
    ("docs/metrics.md", "rule_files"): "It configures Prometheus. The series are checked.",
    ("docs/protocol.md", "def mix"): "It is pseudocode. test_samples.py holds the daemon to it.",
}

# The upgrade steps of CHANGELOG.md that a release's examples need: the old text, and the new.
UPGRADES = {
    "0.1.0": {
        # Give `restore` the option --keep-tokens.
        "recurd restore /var/": "recurd restore --keep-tokens /var/lib/recurd.old /var/",
        # Leave out from_keras and to_keras.
        "theirs = model.to_keras()": "theirs = model",
        "ours = recurd.from_keras(theirs)": "ours = theirs",
    },
}


def pages_of(release):
    with tarfile.open(release / "manual.tar.xz") as archive:
        files = (each for each in archive if each.name.endswith(".md"))
        return {each.name: archive.extractfile(each).read().decode() for each in files}


def examples_of(release):
    with tarfile.open(release / "manual.tar.xz") as archive:
        return [name for name in archive.getnames() if re.fullmatch(r"examples/.*\.py", name)]


def unpack(release, directory):
    with tarfile.open(release / "manual.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory


def code_blocks(text):
    """The language and text of each. One without a language shows output or a diagram."""
    blocks = re.findall(r"(?ms)^```(\w*)\n(.*?)^```", text)
    return [(language, block) for language, block in blocks if language]


def blocks_to_run(release, page):
    text = pages_of(release)[page]
    for old, new in UPGRADES.get(release.name, {}).items():
        text = text.replace(old, new)
    left_out = tuple(start for name, start in NOT_RUN if name == page)
    return [each for each in code_blocks(text) if not each[1].startswith(left_out)]
