"""Run scikit-learn's own tests, from its installed package, on our estimators in place of its own.

    python -m tests.sklearn.upstream [options for pytest]

It is a pytest plugin too. A test that must fail is listed in `DIFFERENCES`, under the row of
`docs/sklearn.md` that explains why.
"""

import importlib
import sys
import tempfile
from fnmatch import fnmatch

import pytest

from nbkernels import sklearn as ours

# The modules whose estimators we replace, and the modules that test those.
TESTS = {
    "svm": ["svm.tests.test_svm", "svm.tests.test_sparse"],
    "neighbors": ["neighbors.tests.test_kde"],
    "kernel_ridge": ["tests.test_kernel_ridge"],
    "kernel_approximation": ["tests.test_kernel_approximation"],
    "random_projection": ["tests.test_random_projection"],
    "decomposition": ["decomposition.tests.test_kernel_pca"],
    "gaussian_process": ["gaussian_process.tests.test_gpr", "gaussian_process.tests.test_gpc"],
}
DIFFERENCES = {
    "The words of an error or a warning": [
        "test_sparse_precomputed*",
        "test_svc_nonfinite_params*",
        "test_linear_svm_convergence_warnings*",
        "test_too_many_samples_to_find_a_safe_embedding*",
        "test_svr_errors",
    ],
    "A negative sample_weight": ["test_negative_*weight*"],
    "Input that scikit-learn refuses, and we take": [
        "test_bad_input*",
        "test_linearsvc_parameters*",
        "test_kernel_density_sampling",
        "test_kde_algorithm_metric_choice?haversine-kd_tree?",
        "test_precomputed_kernel_not_psd*",
    ],
    "A precomputed matrix that is not symmetric": ["test_kernel_pca_precomputed_non_symmetric*"],
    "Editing a fitted attribute": [
        "test_tweak_params",
        "test_svc_raises_error_internal_representation",
    ],
    "The last digits": [
        "test_custom_kernel_not_array_input?SVR?",
        "test_svc_ovr_tie_breaking*",
        "test_duplicate_input*",
        "test_warning_bounds",
    ],
    "max_iter": ["test_timeout*", "test_libsvm_convergence_warnings*"],
    "probability=True": [
        "test_probability_raises_futurewarning*",
        "test_svc_nusvc_probA_probB_deprecated*",
    ],
    "density='auto'": ["test_correct_RandomProjection_dimensions_embedding*"],
    "random_state": ["test_random_projection_embedding_quality*"],
}


def pytest_configure():
    for name in TESTS:
        module = importlib.import_module(f"sklearn.{name}")
        for estimator in set(ours.__all__) & set(vars(module)):
            setattr(module, estimator, getattr(ours, estimator))


def pytest_collection_modifyitems(items):
    for reason, patterns in DIFFERENCES.items():
        for item in items:
            if any(fnmatch(item.name, pattern) for pattern in patterns):
                item.add_marker(pytest.mark.xfail(reason=reason))


if __name__ == "__main__":
    modules = [f"sklearn.{module}" for modules in TESTS.values() for module in modules]
    with tempfile.NamedTemporaryFile(suffix=".ini") as no_settings:  # Ours make warnings errors.
        options = ["-c", no_settings.name, "-p", "tests.sklearn.upstream", "-p", "no:cacheprovider"]
        sys.exit(pytest.main([*options, *sys.argv[1:], "--pyargs", *modules]))
