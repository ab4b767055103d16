"""The command line. A command parses, calls one library function and prints.

Commands import the library when they run, so that `--help` answers at once.
"""

import atexit
import gc
import sys
import traceback
from typing import Annotated

import typer

from ensdiv import __version__
from ensdiv.cli import cards, engines, photos, results, runs
from ensdiv.cli.help import Command, Group
from ensdiv.console import printable
from ensdiv.errors import UserError

INPUT_ERROR = 2
BUG = 70
"""Python's own status for a crash is 1, which a gate would take for a failed verdict."""

app = typer.Typer(
    cls=Group, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)
for command in (
    *(engines.export, engines.build, engines.bench, runs.sweep, results.compare, results.repair),
    *(results.select, results.ship, cards.card, runs.run, runs.demo, runs.import_logits),
    *(photos.corrupt, photos.doctor),
):
    kind = results.Withdrawing if command in (results.compare, runs.run) else Command
    app.command(command.__name__.removesuffix("_logits"), cls=kind)(command)


@app.callback(invoke_without_command=True)
def _root(
    version: Annotated[bool, typer.Option("--version", help="Show it and exit.")] = False,
) -> None:
    """Does an ensemble's accuracy and diversity survive FP16 and INT8, under corruption too?"""
    if version:
        typer.echo(f"ensdiv {__version__}")
        raise typer.Exit


def main() -> None:
    # PyTorch's modules are a million objects, which the collector would search again and again
    # while they load, and once more at exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="ensdiv")
    except UserError as error:
        _stop(str(error))
    except OSError as error:
        _stop(f"{error}. Check the path, its permissions and the free space, and try again.")
    except ModuleNotFoundError as error:
        _stop(f"This command needs {error.name}, which is not installed. See `ensdiv doctor`.")
    except Exception:
        traceback.print_exc()
        sys.exit(BUG)


def _stop(message: str) -> None:
    typer.echo(f"Error: {printable(message)}", err=True)
    sys.exit(INPUT_ERROR)
