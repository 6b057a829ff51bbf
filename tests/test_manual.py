import re
import runpy
from pathlib import Path

import pytest

import nbkernels

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


@pytest.mark.parametrize("page", list(filter(code_of, PAGES)), ids=lambda page: page.name)
def test_the_code_on_each_page_runs(page, programs):
    programs.write("page.py", code_of(page) + "\nprint('done')")
    assert programs.run("page.py", PYTHONWARNINGS="error").endswith("done")


def test_every_public_function_and_kernel_is_in_the_manual():
    text = " ".join(page.read_text("utf-8") for page in PAGES)
    assert [name for name in nbkernels.__all__ if name not in text] == ["__version__"]


def test_the_quickstart_learns(capsys):
    results = runpy.run_path(str(ROOT / "examples" / "quickstart.py"))
    assert results["model"].report.converged
    assert results["error"] < 0.9 * results["baseline"]
    assert "Test error" in capsys.readouterr().out


def example(programs, name, *args):
    return programs.run(str(ROOT / "examples" / name), *args, MPLBACKEND="Agg")


def test_the_plot_of_errors_shows_random_features_falling_as_a_square_root(programs):
    lines = example(programs, "feature_errors.py", "128", "errors.png")
    assert -0.65 < float(re.search(r"random: the error falls as m\^(\S+),", lines)[1]) < -0.35
    assert (programs.folder / "errors.png").stat().st_size > 0


def test_the_plot_of_the_crossover_names_each_choice(programs):
    lines = example(programs, "planner_crossover.py", "1000", "crossover.png")
    assert "RBF, 1000 rows: kernel" in lines
    assert (programs.folder / "crossover.png").stat().st_size > 0
