"""docs/lab.md works as it is written."""

import re

from harness import ROOT
from lab_page import follow_lab_page

PAGE = ROOT / "docs/lab.md"


def test_from_nothing_to_a_colleagues_first_run_and_a_restored_backup(make_daemon):
    text = PAGE.read_text().partition("## 2. Configure")[2]
    text = re.sub("### By an SSH tunnel.*?(?=###)", "", text, flags=re.DOTALL)
    follow_lab_page(re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL), make_daemon)
