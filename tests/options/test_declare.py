"""An option is declared once, so the function, the flag and the study's key cannot drift."""

import inspect
from dataclasses import dataclass, fields

import pytest
import typer
from typer.testing import CliRunner

from ensdiv.cli import app
from ensdiv.cli.flags import flags
from ensdiv.errors import UserError
from ensdiv.options.declare import Options, flag_of, option, with_options, within
from ensdiv.options.sweep import LogitOptions, SweepOptions
from ensdiv.study import Study, read_study, run
from ensdiv.sweep import sweep


def test_one_declaration_gives_the_argument_the_flag_the_check_and_the_help():
    @dataclass(frozen=True)
    class Lens(Options):
        focal_length: int = option(35, "In millimetres.", within(8, 600))
        zoom: bool | None = option(None, "Whether it zooms.")

    @with_options
    def look(*, options: Lens):
        return options

    command, seen = typer.Typer(), []
    command.command()(flags(given=Lens)(lambda *, given: seen.append(look(**given))))
    for typed in ("", "--focal-length 50 --no-zoom"):
        assert CliRunner().invoke(command, typed).exit_code == 0
    assert seen == [Lens(35, None), Lens(50, False)]
    assert "In millimetres." in CliRunner().invoke(command, "--help").output
    assert inspect.signature(look).parameters["focal_length"].default == 35
    with pytest.raises(UserError, match="--focal-length is 7, but it must be from 8 to 600"):
        look(focal_length=7)


def flags_of(command):
    return {
        flag: (p.is_flag, p.multiple, p.required, p.default, p.show_default)
        for p in typer.main.get_command(app).commands[command].params
        if p.param_type_name == "option"
        for flag in (*p.opts, *p.secondary_opts)
    }


def test_every_option_of_a_sweep_is_one_of_a_study_and_of_both_commands():
    of_run, of_sweep = flags_of("run"), flags_of("sweep")
    for entry in fields(SweepOptions):
        for takes in (sweep, Study):
            assert inspect.signature(takes).parameters[entry.name].default == entry.default
        if entry.name != "shard_size":
            flag = flag_of(entry)
            assert of_run[flag] == of_sweep[flag]


@pytest.mark.parametrize(("given", "kept"), [("all", 99), (" ALL", 99), ("7", 7), (0, 0)])
def test_keep_logits_is_read_alike_everywhere(given, kept, tmp_path):
    (study := tmp_path / "study.toml").write_text(f"members = ['a']\nkeep_logits = {given!r}")
    assert read_study(study).kept_of(99) == LogitOptions(keep_logits=given).kept_of(99) == kept


@pytest.mark.parametrize(
    "call", [lambda: run("demo", limt=3), lambda: sweep("a", "b", "c", limt=3)]
)
def test_a_misspelt_keyword_gets_the_right_one(call):
    with pytest.raises(UserError, match=r"Unknown option 'limt'\. Did you mean 'limit'"):
        call()
