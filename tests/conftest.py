import gc
import os
import subprocess
import sys
import textwrap
from fnmatch import fnmatch
from pathlib import Path

import hypothesis
import numpy as np
import pytest

import nbkernels
from nbkernels._compile import COMPILES_AT_ONCE, TAKES_SHORTCUTS, setting

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis.settings.load_profile("seeded")
# Numba makes many objects. At the default threshold, collecting them takes a tenth of the time.
gc.set_threshold(100_000)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module", params=["shortcuts", "general"])
def both_paths(request):
    """Run a module's tests twice, or its small problems would never reach the general paths."""
    with setting(TAKES_SHORTCUTS, request.param == "shortcuts"):
        yield


@pytest.fixture
def general_paths():
    with setting(TAKES_SHORTCUTS, False):
        yield


@pytest.fixture
def machine_code(general_paths):
    """Have a compiled caller compile each core whole, and neither take shortcuts nor use Python."""
    with setting(COMPILES_AT_ONCE, True):
        yield


class Programs:
    """Writes Python files to a folder, and runs them in new processes."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, name, source):
        (self.folder / name).write_text(textwrap.dedent(source))

    def start(self, name, *args, **environment):
        package = str(Path(nbkernels.__file__).parents[1])
        defaults = {"PYTHONPATH": package, "PYTHONDONTWRITEBYTECODE": "1"}
        return subprocess.Popen(
            [sys.executable, name, *args],
            cwd=self.folder,
            env={**os.environ, **defaults, **environment},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def output(self, process):
        out, errors = process.communicate(timeout=600)
        assert process.returncode == 0, errors
        return out.strip()

    def run(self, name, *args, **environment):
        return self.output(self.start(name, *args, **environment))


@pytest.fixture
def programs(tmp_path):
    return Programs(tmp_path)


# Long cases of tests whose other cases are quick, or whose code those quick ones cover too.
SLOW = [
    "*test_properties.py::*[[]fit_kernel_sgd*",
    "*test_properties.py::*[[]fit/classes*",
    "*test_conformance.py::*checks_pass[[]Table*",
    "*test_conformance.py::*checks_pass[[]Gaussian*Process*",
    "*test_conformance.py::*checks_pass[[]KernelLogistic*",
    "*tables/test_fit.py::*load_digits*",
    "*tables/test_fit.py::test_random_labels*",
    "*tables/test_fit.py::test_local_experts*",
    "*test_posterior.py::test_approximate_variances*",
    "*test_newton.py::test_sparse_columns_of_very*",
    "*test_newton.py::test_the_multinomial_gap*",
    "*test_newton.py::*1e-08*",
    "*test_pools.py::test_stopping_short*",
    "*test_fit_choices.py::test_scaling_does_not*",
    "*test_gradient_ridge.py::*differences[[]kernel[2-5]*",
    "*test_robust_losses.py::test_sgd_and*",
    "*test_robust_losses.py::*fit_sag*",
    "*test_robust_losses.py::*fit_coordinate_descent*",
    "*test_compression.py::*is_saved*",
    "*::test_compiled_code_fits*",
]

# Whatever depends on the processor, the system or Numba's insides, in little enough compiling for
# an emulator: generated code, LAPACK, threads, the caches, errors, files and memory.
CORE = [
    "*test_tiles.py::test_every_shape_on_this_machine*",
    "*test_tiles.py::test_vector_maths*False]",
    "*test_lapack.py::*",
    "*test_gram.py::test_near_points_far_from_the_rest*",
    "*test_gram.py::test_a_matrix_larger_than_memory*",
    "*test_matvec.py::test_the_result_does_not_depend_on_the_threads*",
    "*test_ridge.py::test_it_equals_scikit_learn*",
    "*test_ridge.py::test_a_large_problem_reaches*",
    "*test_small.py::test_ridge_solves_the_bordered_system*",
    "*test_sdca.py::test_it_equals_libsvm*",
    "*test_likelihood.py::test_it_equals_scikit_learn*",
    "*test_files.py::test_files_of_every_format_version_open*ridge*",
    "*test_files.py::test_a_failed_save*",
    "*test_parallel_callers.py::test_a_bad_fit_marks*",
    "*test_parallel_callers.py::test_any_other_error_reaches*",
    "*test_parallel_callers.py::test_an_error_in_the_main_thread*",
    "*test_cache.py::test_a_users_cached_code_loads*",
    "*test_cache.py::test_a_caller_of_a_function_from_the_cache*",
    "*test_threads.py::test_every_way_of_sharing*",
    "*test_examples.py::test_the_quickstart*",
]


def pytest_ignore_collect(collection_path, config):
    """For `-m core`, skip the other files. Some import polars, which Wine 8 cannot load."""
    if config.option.markexpr != "core" or not collection_path.match("test_*.py"):
        return None
    is_core = any(collection_path.match(core.partition("::")[0]) for core in CORE)
    return None if is_core else True


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "programs" in item.fixturenames or any(fnmatch(item.nodeid, slow) for slow in SLOW):
            item.add_marker(pytest.mark.cold)
        if any(fnmatch(item.nodeid, core) for core in CORE):
            item.add_marker(pytest.mark.core)
