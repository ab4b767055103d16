"""The error for an operator, or an option of one, that the interpreter does not implement."""

from ensdiv.errors import UserError


class Unsupported(UserError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"ensdiv cannot run {what} in PyTorch, which calibration and the torch back end need. "
            "Use this member in fp32 or fp16, on another --backend."
        )
        self.what = what


def require(supported: object, what: str) -> None:
    if not supported:
        raise Unsupported(what)
