"""That the asv suite is complete. `.ci/run` also has asv check that it is sound."""

import importlib
import inspect
from pathlib import Path

import pytest

import nbkernels as nbk

FILES = sorted((Path(__file__).parents[1] / "asv_benchmarks" / "benchmarks").glob("[a-z]*_*.py"))
NOT_ALGORITHMS = "compile_cache", "inputs_awkward", "sklearn_estimators", "storage_files"


@pytest.mark.parametrize("name", [f.stem for f in FILES if f.stem not in NOT_ALGORITHMS])
def test_each_algorithm_has_its_time_its_memory_and_its_accuracy(name):
    module = importlib.import_module(f"asv_benchmarks.benchmarks.{name}")
    suites = [cls for key, cls in inspect.getmembers(module, inspect.isclass) if key[0] != "_"]
    kinds = {member.partition("_")[0] for cls in suites for member in dir(cls)}
    assert {"time", "peakmem", "track"} <= kinds


def test_every_fit_and_every_test_is_measured():
    text = " ".join(file.read_text() for file in FILES)
    names = [name for name in nbk.__all__ if name.startswith("fit_") or name.endswith("_test")]
    assert [name for name in names if name not in text] == []
