"""An algorithm reaches a GPU or a cluster only through `Backend` and the operators."""

import ast
import re
from pathlib import Path

import pytest

import nbkernels

PACKAGE = Path(nbkernels.__file__).parent


def code_of(path):
    """The file without its comments and docstrings."""
    tree = ast.parse(path.read_text())
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""
    return ast.unparse(tree)


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("solvers", "backends|cupy|cuda|dask|gpu"),
        ("linalg", "backends|cupy|cuda|dask"),  # `array_expression` asks `is_on_gpu`.
    ],
)
def test_no_algorithm_names_a_back_end(folder, forbidden):
    paths = sorted((PACKAGE / folder).rglob("*.py"))
    assert paths
    found = {path.name: re.findall(forbidden, code_of(path), re.IGNORECASE) for path in paths}
    assert {name: words for name, words in found.items() if words} == {}
