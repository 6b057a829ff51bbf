import re
import runpy
import shutil
from pathlib import Path

ROOT = Path(__file__).parents[1]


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


def number_after(text, lines):
    return float(re.search(re.escape(text) + r" ([\d.e+-]+)", lines)[1])


def test_the_search_in_scikit_learn_beats_guessing(programs):
    lines = example(programs, "sklearn_search.py", "1500")
    assert number_after("Right:", lines) > number_after("the commonest:", lines) + 3


def test_molecules_are_screened_with_honest_error_bars(programs):
    lines = example(programs, "screen_molecules.py", "fit", "library", "500", "3000")
    assert 90 < number_after("two error bars:", lines) < 99.5
    lines = example(programs, "screen_molecules.py", "screen", "library")
    assert lines.count("potency") == 5


def test_the_surrogate_conserves_energy_and_its_loop_is_cached(programs):
    shutil.copy(ROOT / "examples" / "surrogate.py", programs.folder)
    first, second = (programs.run("surrogate.py", "200", NUMBA_DEBUG_CACHE="1") for _ in range(2))
    assert number_after("in energy:", second) == number_after("in energy:", first) < 1e-4
    assert re.search(r"data loaded from .*surrogate\.simulate", second)


def test_the_forecast_of_co2_is_within_a_few_parts_in_a_million(programs):
    lines = example(programs, "co2_forecast.py", "co2.png")
    assert "(converged)" in lines
    assert abs(number_after("period (Periodic):", lines) - 1) < 1e-3
    assert number_after("in ppm:", lines) < 4


def test_holes_are_filled_to_well_below_the_noise(programs):
    lines = example(programs, "fill_holes.py", "100", "holes.png")
    assert "kronecker" in lines
    assert number_after("in the holes:", lines) < 0.15


def test_a_kernel_separates_the_rings(programs):
    lines = example(programs, "kernel_trick.py", "600", "rings.png")
    assert number_after("k-means separates:", lines) < 0.8
    assert number_after("Kernel k-means separates:", lines) == 1
