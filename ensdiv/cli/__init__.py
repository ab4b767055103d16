"""The command line. A command parses, calls one library function and prints.

Commands import the library when they run, so that `--help` answers at once.
"""

import sys

import typer

from ensdiv.errors import UserError

app = typer.Typer(
    help="Does an ensemble's accuracy and diversity survive FP16 and INT8, under corruption too?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def main() -> None:
    try:
        app(prog_name="ensdiv")
    except (UserError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2)
