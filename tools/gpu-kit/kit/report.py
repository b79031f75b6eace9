"""What a run leaves behind: summary.md, and logs.tar.gz."""

import tarfile
from dataclasses import astuple, dataclass
from pathlib import Path

LOGS = Path(__file__).parents[1] / "logs"
PASSED = "passed"
FAKE_CUDA_NOTICE = "**This ran on the fake CUDA. Nothing here is a GPU result.**"


@dataclass
class Row:
    stage: str
    step: str
    result: str
    seconds: int = 0
    remark: str = ""


def table(header: list[str], rows: list[list[object]]) -> str:
    cells = [[str(cell).replace("|", "/") for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *cells])


class Report:
    def __init__(self, directory: Path, stages: list[str], *, is_fake: bool) -> None:
        self.directory, self.is_fake = directory, is_fake
        self.rows: list[Row] = []
        self._stages = stages
        self._sections: list[str] = []
        LOGS.mkdir()
        directory.mkdir(parents=True, exist_ok=True)

    def add_section(self, title: str, text: str) -> None:
        self._sections.append(f"## {title}\n\n{text.strip()}\n")

    def _all_rows(self) -> list[Row]:
        begun = {row.stage for row in self.rows}
        return self.rows + [Row(name, "", "NOT RUN") for name in self._stages if name not in begun]

    def has_passed(self) -> bool:
        return all(row.result == PASSED for row in self._all_rows())

    def summary(self) -> str:
        """The table comes last, where a reader of the output's end will find it."""
        rows = [list(astuple(row)) for row in self._all_rows()]
        results = table(["Stage", "Step", "Result", "Seconds", "Remark"], rows)
        banner = [f"{FAKE_CUDA_NOTICE}\n"] if self.is_fake else []
        return "\n".join([*banner, *self._sections, f"## Results\n\n{results}\n"])

    def write(self) -> None:
        (self.directory / "summary.md").write_text(self.summary())
        with tarfile.open(self.directory / "logs.tar.gz", "w:gz") as archive:
            archive.add(LOGS, "logs")
