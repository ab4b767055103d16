"""`--help` speaks the user's words, and the docs' commands use only the flags that it lists."""

import re
import shlex
from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from ensdiv.cli import app

ROOT = Path(__file__).parents[1]
COMMANDS = get_command(app).commands


def help_of(command):
    result = CliRunner().invoke(app, f"{command} --help", env={"COLUMNS": "200"})
    assert result.exit_code == 0
    return re.sub(r"\x1b\[[\d;]*m", "", result.output)


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_shows_no_python_type(command):
    said = help_of(command)
    assert "--help" in said
    assert not re.findall(r"<(?:bool|int|float|str|path|list)\b|default: None", said)
    assert not re.findall(r"--[\w-]+ +(?:TEXT|INTEGER|FLOAT|BOOLEAN)\b", said)


def test_a_flag_is_followed_by_the_name_of_its_value_and_a_switch_by_nothing():
    after = dict(re.findall(r"^\W+ (--[\w-]+) +(\S+)", help_of("sweep"), re.MULTILINE))
    expected = {"--class-map": "FILE", "--out": "DIR", "--limit": "N", "--slice": "COLUMN"}
    assert {flag: after[flag] for flag in expected} == expected
    assert (after["--dry-run"], after["--help"]) == ("Estimate", "Show")


def test_the_commands_in_the_docs_have_only_flags_that_exist():
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    text = "\n".join(page.read_text("utf-8") for page in pages).replace("\\\n", " ")
    blocks = re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
    lines = re.findall(r"^ensdiv (.*)", "".join(blocks), re.MULTILINE)
    assert lines
    for line in lines:
        command, *words = shlex.split(line, comments=True)
        known = {flag for p in COMMANDS[command].params for flag in (*p.opts, *p.secondary_opts)}
        assert {word for word in words if word.startswith("--")} <= known, line
