"""That the asv suite is complete. `.ci/run` also has asv check that it is sound."""

import importlib
import inspect
from pathlib import Path

import pytest

import nbkernels as nbk
from asv_benchmarks.benchmarks.history import BENCHMARK_PREFIXES

ROOT = Path(__file__).parents[1]
FILES = sorted((ROOT / "asv_benchmarks" / "benchmarks").glob("[a-z]*_*.py"))
NOT_ALGORITHMS = (
    "compile_cache",
    "compile_imports",
    "inputs_awkward",
    "sklearn_estimators",
    "storage_files",
)
# asv's stored results are filed under the names that these files had at first.
FORMER_NAMES = {
    "models_variance": "solvers_variance",
    "pairwise_gram": "operators_gram",
    "pairwise_matvec": "operators_matvec",
    "prediction_gradient": "operators_gradient",
    "structured_finding": "structure_finding",
    "structured_gauss": "operators_gauss",
    "structured_toeplitz": "operators_toeplitz",
    "tuning_planner": "solvers_planner",
}


def suites_in(name):
    module = importlib.import_module(f"asv_benchmarks.benchmarks.{name}")
    return [cls for key, cls in inspect.getmembers(module, inspect.isclass) if key[0] != "_"]


@pytest.mark.parametrize("name", [f.stem for f in FILES if f.stem not in NOT_ALGORITHMS])
def test_each_algorithm_has_its_time_its_memory_and_its_accuracy(name):
    kinds = {member.partition("_")[0] for cls in suites_in(name) for member in dir(cls)}
    assert {"time", "peakmem", "track"} <= kinds


def test_every_fit_and_every_test_is_measured():
    text = " ".join(file.read_text() for file in FILES)
    names = [name for name in nbk.__all__ if name.startswith("fit_") or name.endswith("_test")]
    assert [name for name in names if name not in text] == []


def test_each_file_is_named_after_a_folder_of_the_package():
    folders = {path.parent.name.lstrip("_") for path in ROOT.glob("nbkernels/*/__init__.py")}
    assert [file.name for file in FILES if file.stem.partition("_")[0] not in folders] == []


def test_each_benchmark_keeps_the_name_that_its_history_is_under():
    for file in FILES:
        first_name = FORMER_NAMES.get(file.stem, file.stem)
        for suite in suites_in(file.stem):
            for name, method in inspect.getmembers(suite, inspect.isfunction):
                if name.startswith(BENCHMARK_PREFIXES):
                    path = f"{suite.__name__}.{name}"
                    asv_name = getattr(method, "benchmark_name", f"{file.stem}.{path}")
                    assert asv_name == f"{first_name}.{path}"


IMPORT_WITH_RELEASED_NAMES = """
    import importlib, json, pathlib, sys, types

    root = pathlib.Path(sys.argv[1])
    released = json.loads((root / "tests" / "released_api.json").read_text())
    paths = [path.split(":") for path in [*released["signatures"], *released["members"]]]
    for package in "nbkernels.sklearn", "nbkernels":
        current = importlib.import_module(package)
        older = types.ModuleType(package)
        older.__path__ = current.__path__
        for name in {path.partition(".")[0] for module, path in paths if module == package}:
            setattr(older, name, getattr(current, name))
        sys.modules[package] = older

    sys.path.insert(0, str(root))
    for name in sys.argv[2:]:
        importlib.import_module(f"asv_benchmarks.benchmarks.{name}")
        print(name)
"""


def test_every_file_can_be_imported_with_the_first_releases_api(programs):
    """asv imports them all to find a renamed benchmark, and fails it if any import fails."""
    names = [file.stem for file in FILES]
    programs.write("older.py", IMPORT_WITH_RELEASED_NAMES)
    assert programs.run("older.py", str(ROOT), *names).split() == names
