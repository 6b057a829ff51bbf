"""Old and future Numbas. The installed one poses as them, with its version and code patched."""

import tomllib
from pathlib import Path

import pytest

from nbkernels._compatibility import OLDEST

PROGRAM = """
    import numba, llvmlite.ir
    from numba.core import compiler, event, imputils

    numba.__version__ = "{version}"
    {change}
    try:
        with event.install_recorder("numba:compile") as compiled:
            import nbkernels
    except ImportError as error:
        print(error)
    else:
        print("tried" if compiled.buffer else "trusted")
        try:
            print(numba.threading_layer())
        except ValueError:
            print("no threads")
"""


def test_the_installer_allows_what_the_package_does():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
    assert "numba>={}.{}".format(*OLDEST) in project["project"]["dependencies"]


def test_a_newer_numba_is_tried_once(programs):
    programs.write("use.py", PROGRAM.format(version="0.99.0rc1", change=""))
    cache = {"NUMBA_CACHE_DIR": str(programs.folder / "cache")}
    assert programs.run("use.py", **cache).splitlines() == ["tried", "no threads"]
    assert programs.run("use.py", **cache).splitlines() == ["trusted", "no threads"]


@pytest.mark.parametrize(
    ("version", "change", "reason"),
    [
        ("0.60.0", "", "too old"),
        ("0.99.0", "del imputils.fix_returning_optional", "fix_returning_optional"),
        (
            "0.99.0",
            "compiler.CompileResult._find_referenced_environments = lambda self: []",
            "not stamped",
        ),
        ("1.0.0", "llvmlite.ir.IRBuilder.fsub = llvmlite.ir.IRBuilder.fadd", "is wrong"),
    ],
    ids=["old", "missing", "stale", "wrong"],
)
def test_a_numba_that_does_not_fit_is_refused_each_time(programs, version, change, reason):
    programs.write("use.py", PROGRAM.format(version=version, change=change))
    for _ in range(2):
        message = programs.run("use.py", NUMBA_CACHE_DIR=str(programs.folder / "cache"))
        assert message.startswith(f"nbkernels cannot work with Numba {version}")
        assert reason in message
        assert "pip install" in message
