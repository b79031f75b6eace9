"""Runs a notebook in a real Jupyter kernel. As a program, it takes and gives JSON."""

import json
import os
import subprocess
import sys

import recurd

CELL_SECONDS = 600


def run_cells(sources, daemon, directory):
    """For each cell its outputs as they are at the end, and every update of them on the way."""
    path = [os.path.dirname(recurd.__path__[0]), os.environ.get("RECURD_JUPYTER_PATH")]
    # Nobody's own kernels, profiles or history.
    homes = ("JUPYTER_DATA_DIR", "JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    environment = os.environ | dict.fromkeys(homes, str(directory / ".jupyter"))
    environment |= {"PYTHONPATH": os.pathsep.join(filter(None, path))}
    printed = subprocess.check_output(
        [sys.executable, __file__],
        input=json.dumps(sources),
        env=environment | {"RECURD_ADDRESS": daemon.address},
        cwd=directory,
        text=True,
    )
    return [Cell(**each) for each in json.loads(printed.splitlines()[-1])]


class Cell:
    def __init__(self, outputs, updates):
        self.outputs, self.updates = outputs, updates
        self.printed = "".join(each["text"] for each in outputs if each.get("name") == "stdout")
        self.said = "".join(each["text"] for each in outputs if each.get("name") == "stderr")
        self.errors = [each for each in outputs if each["output_type"] == "error"]

    def shown(self, kind):
        return [each["data"][kind] for each in self.outputs if kind in each.get("data", ())]


def main():
    from nbclient import NotebookClient
    from nbformat.v4 import new_code_cell, new_notebook

    notebook = new_notebook(cells=[new_code_cell(each) for each in json.load(sys.stdin)])
    updates = [[] for _ in notebook.cells]

    class Recorder(NotebookClient):
        def process_message(self, message, cell, index):
            if message["msg_type"] == "update_display_data":
                updates[index].append(message["content"]["data"])
            return super().process_message(message, cell, index)

    limits = dict.fromkeys(("timeout", "startup_timeout", "iopub_timeout"), CELL_SECONDS)
    Recorder(notebook, kernel_name="python3", allow_errors=True, **limits).execute()
    cells = zip(notebook.cells, updates, strict=True)
    print(json.dumps([{"outputs": cell.outputs, "updates": seen} for cell, seen in cells]))


if __name__ == "__main__":
    main()
