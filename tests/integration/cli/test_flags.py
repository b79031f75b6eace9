"""Every subcommand reads its command line by the same rules."""

import pytest

from command_line import complaint, report, text

# For each way to the parser: a command, a flag that takes a value, and a switch.
COMMANDS = [
    ("serve", "--state-dir", "--no-tls"),
    ("doctor", "--state-dir", "--json"),
    ("backup", "--state-dir", "--no-tls"),
    ("restore", "--keep-tokens", "--no-tls"),
    ("certificate", "--client", "--force"),
    ("status", "--address", "--json"),
]
each_command = pytest.mark.parametrize("command, flag, switch", COMMANDS)


@pytest.fixture(autouse=True)
def in_an_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RECURD_ADDRESS", f"unix:{tmp_path}/nobody")


@each_command
def test_a_flag_cannot_be_abbreviated(command, flag, switch):
    for short in flag[:-1], switch[:-1]:
        for ending in [], ["SECRET"]:
            assert f"There is no flag {short}." in complaint(command, short, *ending, status=2)


@each_command
def test_an_unknown_flag_is_named_without_its_value(command, flag, switch):
    for unknown in "--nonsense", "-x", "-hx", flag[1:]:
        said = complaint(command, switch, f"{unknown}=SECRET", status=2)
        assert f"There is no flag {unknown}." in said and "SECRET" not in said


@each_command
def test_a_missing_value_is_explained(command, flag, switch):
    for ending in [flag], [f"{flag}="], [flag, ""]:
        assert f"{flag} lacks its " in complaint(command, switch, *ending, status=2)


@each_command
def test_help_has_a_short_form(command, flag, switch):
    said = text(command, switch, "-h")
    assert said == text(command, "--help") and f"recurd {command}" in said


def test_a_missing_setting_is_told_its_form():
    assert "It takes a size such as 512M or 2G." in complaint("serve", "--host-memory", status=2)


def test_serve_takes_no_operand():
    said = complaint("serve", "--no-tls", "SECRET", status=2)
    assert "neither a flag nor a flag's value" in said and "SECRET" not in said


def test_only_a_setting_that_is_a_switch_may_have_a_value():
    assert "--tf32 takes true or false" in complaint("serve", "--tf32=maybe", status=2)
    assert "--force takes no value" in complaint("certificate", "--force=no", status=2)


def test_only_restore_keeps_tokens():
    assert "no flag --keep-tokens" in complaint("backup", "to", "--keep-tokens", "a", status=2)


@pytest.mark.parametrize("before", [["--no-tls"], ["--"]])
def test_a_backup_is_found_after_a_switch_or_two_dashes(before):
    said = complaint("restore", "--state-dir", "state", *before, "absent-backup")
    assert "absent-backup" in said and "Usage" not in said


def test_a_value_may_look_like_a_flag():
    assert 'not "--json"' in complaint("doctor", "--threads", "--json", status=2)
    assert report("doctor", "--device=cpu", "--threads", "1")["findings"]


def test_flags_may_follow_operands_whatever_the_environment_says(tmp_path):
    said = text("certificate", "lab.example", "--dir", "made", POSIXLY_CORRECT=1)
    assert "for: lab.example localhost" in said and (tmp_path / "made/server.pem").exists()
