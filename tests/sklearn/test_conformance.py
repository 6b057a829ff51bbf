"""scikit-learn's own checks, and its tools for composing estimators."""

import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import nbkernels as nbk
from nbkernels import sklearn as ours
from tests.reference import blobs, rbf

# LIBSVM fails these too: gamma="scale" does not count the weights, and tol is loose.
WEIGHTS = {f"check_sample_weight_equivalence_on_{form}_data" for form in ("dense", "sparse")}
FAILED_BY_SCIKIT_LEARN = {
    **dict.fromkeys(["SVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR"], WEIGHTS),
    "NuSVC": WEIGHTS | {"check_class_weight_classifiers"},  # Its weights make nu infeasible.
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ours.__all__)
def test_scikit_learns_checks_pass(name):
    estimator = getattr(ours, name)(**{"n_components": 2} if "Projection" in name else {})
    results = check_estimator(estimator, on_fail=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert len(results) > 40
    assert set(failed) <= FAILED_BY_SCIKIT_LEARN.get(name, set()), failed


def test_a_kernels_parameters_can_be_searched():
    X, y = blobs([30, 30, 30])
    search = GridSearchCV(ours.SVC(kernel=nbk.RBF()), {"kernel__gamma": [1e3, 0.1]}).fit(X, y)
    assert search.best_estimator_.kernel == nbk.RBF(0.1)
    nested = ours.KernelRidge(kernel=nbk.RBF() + nbk.Linear()).set_params(kernel__left__gamma=3)
    assert clone(nested).get_params()["kernel__left__gamma"] == 3
    with pytest.raises(ValueError, match="kernel__gama"):
        nested.set_params(kernel__gama=1)


def test_cross_validation_cuts_a_precomputed_matrix_both_ways():
    X, y = blobs([30, 30])
    scores = cross_val_score(ours.SVC(kernel="precomputed"), rbf(X, X, 0.2), y)
    assert np.array_equal(scores, cross_val_score(ours.SVC(gamma=0.2), X, y))


def test_calibration_pickle_and_joblib(tmp_path):
    X, y = blobs([30, 30, 30])
    model = CalibratedClassifierCV(ours.SVC(), ensemble=False).fit(X, y)
    joblib.dump(model, tmp_path / "model")
    assert model.score(X, y) > 0.8
    for copy in pickle.loads(pickle.dumps(model)), joblib.load(tmp_path / "model", mmap_mode="r"):
        assert np.array_equal(copy.predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize(
    "name", ["Nystroem", "RBFSampler", "GaussianRandomProjection", "SparseRandomProjection"]
)
def test_a_pipeline_passes_data_frames(name, rng):
    frame = pd.DataFrame(rng.standard_normal((20, 4)), columns=list("abcd"), index=range(5, 25))
    pipeline = make_pipeline(getattr(ours, name)(n_components=3), Ridge())
    features = pipeline.set_output(transform="pandas").fit(frame, frame.a)[0].transform(frame)
    assert list(features.columns) == [f"{name.lower()}{k}" for k in range(3)]
    assert features.index.equals(frame.index)
