"""A string that is sometimes left out is written with an `if`, and not multiplied by a boolean."""

import ast
from collections.abc import Iterator
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "ensdiv"


def is_string(node: ast.expr) -> bool:
    is_literal = isinstance(node, ast.Constant) and isinstance(node.value, str | bytes)
    return is_literal or isinstance(node, ast.JoinedStr)


def is_plain_count(node: ast.expr) -> bool:
    """A number, a module's constant, or a `len`."""
    match node:
        case ast.Constant(value=value):
            return type(value) is int
        case ast.Name(id=name):
            return name.isupper()
        case ast.Call(func=ast.Name(id="len")):
            return True
    return False


def lines_that_multiply_strings(source: str) -> Iterator[int]:
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
            for text, factor in (node.left, node.right), (node.right, node.left):
                if is_string(text) and not is_plain_count(factor):
                    yield node.lineno


@pytest.mark.parametrize("source", ["'s' * (n > 1)", "late * ', late'", "f'{a}: ' * bool(a)"])
def test_a_string_times_a_boolean_is_found(source):
    assert list(lines_that_multiply_strings(source)) == [1]


def test_strings_are_multiplied_only_by_plain_counts():
    files = sorted(PACKAGE.rglob("*.py"))
    found = [
        f"{file.relative_to(PACKAGE)}:{line}"
        for file in files
        for line in lines_that_multiply_strings(file.read_text("utf-8"))
    ]
    assert files and not found
