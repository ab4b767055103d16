"""Options that say how to read `--data`."""

from pathlib import Path
from typing import Annotated

from typer import Option

Labels = Annotated[
    Path | None,
    Option(
        help="A file of names and labels, or a run to take them from.",
        show_default="the class folders",
    ),
]
ClassMap = Annotated[
    Path | None, Option(help="A text file of the head's classes, one a line, as in timm.")
]
Unlabelled = Annotated[
    bool, Option("--unlabelled", help="Let the FP32 members' clean prediction stand in for labels.")
]
SkipUnreadable = Annotated[
    bool,
    Option("--skip-unreadable", help="Leave damaged photos out of every condition, and list them."),
]
CropPct = Annotated[
    float | None, Option(help="The crop's share of the resized photo.", show_default="0.875")
]
Interpolation = Annotated[
    str | None, Option(help="Such as bicubic, for that resize.", show_default="bilinear")
]
