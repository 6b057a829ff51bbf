"""Kernel methods on Numba: fast, small in memory, and usable inside your own compiled code."""

from typing import TYPE_CHECKING

from ._compatibility import checking_numba

__version__ = "0.2.0"

with checking_numba():
    # A user's cached function is linked to these modules' symbols as it loads, `threads` must see
    # every fork, and `constructors` every function that is compiled. The rest can wait.
    from ._compile import constructors, fourier, lapack, linking, threads
    from ._inputs import memory

    from . import backends

_import_name = linking.lazy_exports(__name__)


if not TYPE_CHECKING:  # Type checkers would take any misspelt name for one of these.

    def __getattr__(name: str) -> object:
        return __dir__() if name == "__all__" else _import_name(name)


def __dir__() -> list[str]:
    return [*sorted(linking.declared_exports(__name__)), "__version__"]


# The public names, each of which is imported on its first use. `declared_exports` knows them by
# their absolute imports, which is why those above are relative.
if TYPE_CHECKING:
    from nbkernels._inputs.rows import sparse_rows as sparse_rows
    from nbkernels.cluster.dbscan import (
        DensityClusters as DensityClusters,
        fit_dbscan as fit_dbscan,
    )
    from nbkernels.cluster.hierarchical import (
        Hierarchy as Hierarchy,
        fit_hierarchical as fit_hierarchical,
    )
    from nbkernels.cluster.kernel_kmeans import (
        KernelKMeans as KernelKMeans,
        fit_kernel_kmeans as fit_kernel_kmeans,
    )
    from nbkernels.cluster.spectral import (
        SpectralClusters as SpectralClusters,
        fit_spectral as fit_spectral,
    )
    from nbkernels.features.base import FeatureMap as FeatureMap
    from nbkernels.features.exact import (
        ExactFeatures as ExactFeatures,
        fit_exact_features as fit_exact_features,
    )
    from nbkernels.features.jl import (
        Distortion as Distortion,
        Projection as Projection,
        fit_jl as fit_jl,
        jl_dimension as jl_dimension,
    )
    from nbkernels.features.kitchen_sinks import (
        KitchenSinks as KitchenSinks,
        fit_kitchen_sinks as fit_kitchen_sinks,
    )
    from nbkernels.features.nystrom import Nystrom as Nystrom, fit_nystrom as fit_nystrom
    from nbkernels.gp.fit import (
        Likelihood as Likelihood,
        fit_gp as fit_gp,
        gp_likelihood as gp_likelihood,
    )
    from nbkernels.gp.model import (
        GaussianProcess as GaussianProcess,
        SampleFunctions as SampleFunctions,
    )
    from nbkernels.kernels.damped_cosine import DampedCosine as DampedCosine
    from nbkernels.kernels.bandwidth import (
        median_distance as median_distance,
        median_gamma as median_gamma,
        scale_gamma as scale_gamma,
    )
    from nbkernels.kernels.base import (
        Constant as Constant,
        Kernel as Kernel,
        Power as Power,
        Precomputed as Precomputed,
        Product as Product,
        Scaled as Scaled,
        Sum as Sum,
    )
    from nbkernels.kernels.chi_squared import ChiSquared as ChiSquared
    from nbkernels.kernels.cosine import Cosine as Cosine
    from nbkernels.kernels.identity import Identity as Identity
    from nbkernels.kernels.laplacian import Laplacian as Laplacian
    from nbkernels.kernels.linear import Linear as Linear
    from nbkernels.kernels.matern import Matern as Matern
    from nbkernels.kernels.periodic import Periodic as Periodic
    from nbkernels.kernels.points import (
        dot as dot,
        l1_distance as l1_distance,
        squared_distance as squared_distance,
        where as where,
    )
    from nbkernels.kernels.polynomial import Polynomial as Polynomial
    from nbkernels.kernels.rational_quadratic import RationalQuadratic as RationalQuadratic
    from nbkernels.kernels.rbf import RBF as RBF
    from nbkernels.kernels.rules import (
        Exp as Exp,
        LengthScaled as LengthScaled,
        OnColumns as OnColumns,
        Warped as Warped,
        Weighted as Weighted,
    )
    from nbkernels.kernels.table import Table as Table
    from nbkernels.kernels.tanimoto import Tanimoto as Tanimoto
    from nbkernels.kernels.wendland import Wendland as Wendland
    from nbkernels.linalg.centering import centered as centered
    from nbkernels.linalg.cg import Solution as Solution, solve_cg as solve_cg
    from nbkernels.linalg.operator import Operator as Operator
    from nbkernels.linalg.lanczos import Eigenpairs as Eigenpairs, top_eigenpairs as top_eigenpairs
    from nbkernels._iteration.report import ConvergenceWarning as ConvergenceWarning
    from nbkernels._iteration.control import Progress as Progress
    from nbkernels._iteration.report import Report as Report
    from nbkernels.linalg.rpcholesky import LowRank as LowRank, pivoted_cholesky as pivoted_cholesky
    from nbkernels.linalg.woodbury import low_rank_preconditioner as low_rank_preconditioner
    from nbkernels.losses.base import Loss as Loss
    from nbkernels.losses.epsilon_insensitive import EpsilonInsensitive as EpsilonInsensitive
    from nbkernels.losses.hinge import Hinge as Hinge
    from nbkernels.losses.huber import Huber as Huber
    from nbkernels.losses.poisson import Poisson as Poisson
    from nbkernels.losses.quantile import Quantile as Quantile
    from nbkernels.losses.squared_epsilon_insensitive import (
        SquaredEpsilonInsensitive as SquaredEpsilonInsensitive,
    )
    from nbkernels.solvers.nu_svm import (
        fit_nu_svc as fit_nu_svc,
        fit_nu_svr as fit_nu_svr,
        fit_one_class_svm as fit_one_class_svm,
    )
    from nbkernels.neighbors.density import Density as Density, fit_density as fit_density
    from nbkernels.tuning.compression import compress as compress
    from nbkernels.losses.logistic import Logistic as Logistic
    from nbkernels.losses.squared import Squared as Squared
    from nbkernels.losses.squared_hinge import SquaredHinge as SquaredHinge
    from nbkernels.neighbors.index import (
        NeighborIndex as NeighborIndex,
        fit_neighbors as fit_neighbors,
    )
    from nbkernels.neighbors.knn import (
        NeighborClassifier as NeighborClassifier,
        NeighborRegressor as NeighborRegressor,
        fit_knn_classifier as fit_knn_classifier,
        fit_knn_regressor as fit_knn_regressor,
    )
    from nbkernels.neighbors.nadaraya_watson import (
        Smoother as Smoother,
        fit_nadaraya_watson as fit_nadaraya_watson,
    )
    from nbkernels.neighbors.outliers import (
        OutlierRatio as OutlierRatio,
        fit_outlier_ratio as fit_outlier_ratio,
    )
    from nbkernels.neighbors.propagation import (
        Propagation as Propagation,
        fit_label_propagation as fit_label_propagation,
    )
    from nbkernels.neighbors.recommender import (
        Recommender as Recommender,
        fit_recommender as fit_recommender,
    )
    from nbkernels.structured.banded import Banded as Banded
    from nbkernels.structured.diagonal import Diagonal as Diagonal
    from nbkernels.pairwise.distance import kernel_distances as kernel_distances
    from nbkernels.structured.gauss import gauss_transform as gauss_transform
    from nbkernels.pairwise.gram import gram as gram, gram_diagonal as gram_diagonal
    from nbkernels.structured.kronecker import Kronecker as Kronecker
    from nbkernels.structured.low_rank import DiagonalPlusLowRank as DiagonalPlusLowRank
    from nbkernels.pairwise.matvec import matvec as matvec
    from nbkernels.pairwise.operator import gram_operator as gram_operator
    from nbkernels.structured.sparse_symmetric import SparseSymmetric as SparseSymmetric
    from nbkernels.structured.toeplitz import Toeplitz as Toeplitz
    from nbkernels.reduction.autoencoder import (
        Autoencoder as Autoencoder,
        fit_autoencoder as fit_autoencoder,
    )
    from nbkernels.reduction.kernel_cca import (
        KernelCCA as KernelCCA,
        fit_kernel_cca as fit_kernel_cca,
    )
    from nbkernels.reduction.kernel_pca import (
        KernelPCA as KernelPCA,
        fit_kernel_pca as fit_kernel_pca,
    )
    from nbkernels.reduction.lsh import HashIndex as HashIndex, fit_lsh as fit_lsh
    from nbkernels.reduction.mds import MDS as MDS, fit_mds as fit_mds
    from nbkernels.reduction.pca import PCA as PCA, fit_pca as fit_pca
    from nbkernels.solvers.coordinate_descent import (
        fit_coordinate_descent as fit_coordinate_descent,
    )
    from nbkernels.solvers.duality import Objectives as Objectives, objectives as objectives
    from nbkernels.solvers.feature_logistic import fit_feature_logistic as fit_feature_logistic
    from nbkernels.solvers.feature_ridge import fit_feature_ridge as fit_feature_ridge
    from nbkernels.models.kernel import (
        KernelClassifier as KernelClassifier,
        KernelRegressor as KernelRegressor,
        PairwiseClassifier as PairwiseClassifier,
    )
    from nbkernels.solvers.kernel_sgd import fit_kernel_sgd as fit_kernel_sgd
    from nbkernels.models.linear import (
        LinearClassifier as LinearClassifier,
        LinearRegressor as LinearRegressor,
    )
    from nbkernels.solvers.linear_sdca import fit_linear_sdca as fit_linear_sdca
    from nbkernels.solvers.linear_sgd import fit_linear_sgd as fit_linear_sgd
    from nbkernels.solvers.nystrom_ridge import fit_nystrom_ridge as fit_nystrom_ridge
    from nbkernels.tuning.planned_fit import (
        PlannedClassifier as PlannedClassifier,
        PlannedRegressor as PlannedRegressor,
    )
    from nbkernels.tables.automatic import fit as fit
    from nbkernels.tables.columns import Column as Column
    from nbkernels.tables.model import (
        TableClassifier as TableClassifier,
        TableRegressor as TableRegressor,
    )
    from nbkernels.kernels.tabular import Tabular as Tabular
    from nbkernels.tuning.planner import Option as Option, Plan as Plan, plan as plan
    from nbkernels.solvers.online_ridge import (
        OnlineRidge as OnlineRidge,
        online_ridge as online_ridge,
    )
    from nbkernels.warm_up import precompile as precompile
    from nbkernels.solvers.ridge import fit_ridge as fit_ridge
    from nbkernels.models.ridge import RidgeModel as RidgeModel
    from nbkernels.solvers.sag import fit_sag as fit_sag
    from nbkernels.solvers.sdca import fit_sdca as fit_sdca
    from nbkernels.models.variance import Variance as Variance
    from nbkernels.stats.hsic import hsic_test as hsic_test
    from nbkernels.stats.mmd import mmd_test as mmd_test
    from nbkernels.stats.permutation import PermutationTest as PermutationTest
    from nbkernels.storage.files import load as load, save as save
    from nbkernels.structured.finding import structured_operator as structured_operator
    from nbkernels.tuning.bandwidth_search import (
        BandwidthSearch as BandwidthSearch,
        search_bandwidth as search_bandwidth,
    )
    from nbkernels.tuning.leave_one_out import (
        LeaveOneOut as LeaveOneOut,
        leave_one_out as leave_one_out,
    )
    from nbkernels.tuning.sdca_path import sdca_path as sdca_path
