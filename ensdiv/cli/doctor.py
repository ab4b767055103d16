"""`ensdiv doctor`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ensdiv.cli.data_options import (
    ClassMap,
    CropPct,
    Interpolation,
    Labels,
    SkipUnreadable,
    Unlabelled,
)
from ensdiv.cli.options import Conditions, ImagenetC, Limit, Seed
from ensdiv.errors import UserError


def doctor(
    export: Annotated[
        Path | None, Argument(help="An export folder, whose classes the labels must fit.")
    ] = None,
    data: Annotated[Path | None, Option(help="Check these photos, not the installation.")] = None,
    imagenet_c: ImagenetC = None,
    conditions: Conditions = None,
    limit: Limit = None,
    seed: Seed = 0,
    labels: Labels = None,
    class_map: ClassMap = None,
    unlabelled: Unlabelled = False,
    skip_unreadable: SkipUnreadable = False,
    crop_pct: CropPct = None,
    interpolation: Interpolation = None,
) -> None:
    """List what is installed and usable here, or check a data set, and give each fix."""
    from ensdiv.console import console
    from ensdiv.doctor import doctor, examine

    options: dict[str, Any] = {
        "export": export, "imagenet_c": imagenet_c, "conditions": conditions, "limit": limit,
        "labels": labels, "class_map": class_map, "unlabelled": unlabelled,
        "skip_unreadable": skip_unreadable, "crop_pct": crop_pct, "interpolation": interpolation,
    }  # fmt: skip
    if data is None and any(value is not None and value is not False for value in options.values()):
        raise UserError("These options are for checking data. Give the photos as --data too.")
    usable, width = True, 10 if data else 21
    for finding in examine(data, seed=seed, **options) if data else doctor():
        mark = "no" if not finding.usable else "!!" if finding.warning else "ok"
        console.print(mark, style="green" if mark == "ok" else "yellow", end="  ")
        console.print(
            f"{finding.subject:{width}}  {finding.detail}",
            markup=False,
            emoji=False,
            soft_wrap=True,
        )
        usable &= finding.usable
    if data and not usable:
        raise UserError(f"{data} is not ready for a sweep. Mend what is marked `no`.")
