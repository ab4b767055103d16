"""`ensdiv doctor`."""


def doctor() -> None:
    """List what is installed and usable here, and the fix for what is not."""
    from rich.table import Table
    from rich.text import Text

    from ensdiv.console import console
    from ensdiv.doctor import doctor

    table = Table(box=None, show_header=False)
    for finding in doctor():
        mark = Text("ok", "green") if finding.usable else Text("no", "yellow")
        table.add_row(mark, Text(finding.subject), Text(finding.detail))
    console.print(table)
