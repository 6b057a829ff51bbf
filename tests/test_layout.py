"""An algorithm is one file, and importing it loads little else."""

import ast
import importlib
import json
import re
import zipfile
from pathlib import Path

import pytest

import nbkernels
from nbkernels._compile.linking import declared_exports

PACKAGE = Path(nbkernels.__file__).parent
ALGORITHMS = [
    "linalg.cg",
    "features.jl",
    "features.kitchen_sinks",
    *(
        "solvers." + path.split(":")[0].rpartition(".")[2]
        for path in json.loads(Path(__file__).with_name("released_api.json").read_text())[
            "signatures"
        ]
        if path.startswith("nbkernels.solvers.")
    ),
]
FOLDERS = [
    path.parent.name for path in PACKAGE.glob("*/__init__.py") if "lazy_exports" in path.read_text()
]


@pytest.mark.parametrize("module", ALGORITHMS)
def test_importing_an_algorithm_loads_few_modules(module, programs):
    ours = "sum(name.startswith('nbkernels') for name in sys.modules)"
    count = f"import sys, nbkernels.{module}; print({ours})"
    assert int(programs.run("-c", count)) <= 53  # Half of the 106 that SDCA loaded in 0.1.0.


@pytest.mark.parametrize("folder", FOLDERS)
def test_every_name_that_a_folder_offers_is_there(folder):
    package = importlib.import_module(f"nbkernels.{folder}")
    for name, home in declared_exports(package.__name__).items():
        assert getattr(package, name) is getattr(importlib.import_module(home), name)
    with pytest.raises(AttributeError, match="no attribute 'missing'"):
        _ = package.missing


def test_numba_is_imported_only_by_the_compile_folder():
    importers = {
        path.relative_to(PACKAGE).parts[:2]
        for path in PACKAGE.rglob("*.py")
        if re.search(r"^\s*(from|import) (numba|llvmlite)", path.read_text("utf-8"), re.MULTILINE)
    }
    assert {parts for parts in importers if parts[0] != "_compile"} == {
        ("backends", "cuda"),
        ("_compatibility.py",),
        ("_trial.py",),
    }


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names)


def test_numbas_private_modules_are_imported_in_one_place():
    private = re.compile(r"numba\.(core|np|cpython|misc|parfors|_\w+)\b")
    # These are in Numba's guide to extending it.
    documented = {f"numba.core.{name}" for name in ("cgutils", "errors", "ir", "rewrites")}
    importers = {
        path.parent.relative_to(PACKAGE).as_posix()
        for path in PACKAGE.rglob("*.py")
        for name in imported_names(path)
        if private.match(name) and name not in documented
    }
    assert importers == {"_compile/internals"}


def test_a_bundle_needs_no_source_files_and_leaves_their_cache_alone(programs):
    with zipfile.PyZipFile(programs.folder / "bundle.zip", "w") as bundle:
        bundle.writepy(PACKAGE)
    assert all(name.endswith(".pyc") for name in bundle.namelist())
    program = "import nbkernels as nbk; print(nbk.gram(nbk.Linear(), [[3.0]]), nbk.__file__)"
    cache = programs.folder / "cache"
    printed = programs.run("-c", program, PYTHONPATH="bundle.zip", NUMBA_CACHE_DIR=str(cache))
    value, file = printed.split(maxsplit=1)
    assert value == "[[9.]]"
    assert "bundle.zip" in file
    assert not list(cache.rglob("*.nbc"))


def test_no_function_with_fastmath_squares_by_a_power():
    """Its last bits would depend on what Numba compiled first."""
    found = [
        f"{path.name}:{node.lineno}"
        for path in PACKAGE.rglob("*.py")
        for function in ast.walk(ast.parse(path.read_bytes()))
        if any("fastmath" in ast.unparse(d) for d in getattr(function, "decorator_list", []))
        for node in ast.walk(function)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow)
        if ast.unparse(node.right) == "2"
    ]
    assert found == []
