"""scikit-learn's estimators, under their own names and parameters, on this package's solvers.

Each turns its parameters into a kernel and a call of a solver, and keeps the result as `model_`.
Predictions come from that model, so editing another fitted attribute does not change them.
"""

from importlib.util import find_spec

if find_spec("sklearn") is None:
    raise ModuleNotFoundError(
        'nbkernels.sklearn needs scikit-learn: pip install "nbkernels[sklearn]"', name="sklearn"
    )

from nbkernels.sklearn._density import KernelDensity
from nbkernels.sklearn._gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor
from nbkernels.sklearn._kernel_pca import KernelPCA
from nbkernels.sklearn._linear_svm import LinearSVC, LinearSVR
from nbkernels.sklearn._logistic import KernelLogisticRegression
from nbkernels.sklearn._nu_svm import NuSVC, NuSVR, OneClassSVM
from nbkernels.sklearn._nystroem import Nystroem
from nbkernels.sklearn._nystrom_ridge import NystromRidge
from nbkernels.sklearn._projections import GaussianRandomProjection, SparseRandomProjection
from nbkernels.sklearn._ridge import KernelRidge
from nbkernels.sklearn._sampler import RBFSampler
from nbkernels.sklearn._svm import SVC, SVR
from nbkernels.sklearn._tables import TableClassifier, TableRegressor

__all__ = [
    "SVC",
    "SVR",
    "GaussianProcessClassifier",
    "GaussianProcessRegressor",
    "GaussianRandomProjection",
    "KernelDensity",
    "KernelLogisticRegression",
    "KernelPCA",
    "KernelRidge",
    "LinearSVC",
    "LinearSVR",
    "NuSVC",
    "NuSVR",
    "Nystroem",
    "NystromRidge",
    "OneClassSVM",
    "RBFSampler",
    "SparseRandomProjection",
    "TableClassifier",
    "TableRegressor",
]
