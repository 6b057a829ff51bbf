"""Kernel methods on Numba: fast, small in memory, and usable inside your own compiled code."""

from nbkernels._inputs.rows import sparse_rows
from nbkernels.cluster.dbscan import DensityClusters, fit_dbscan
from nbkernels.cluster.hierarchical import Hierarchy, fit_hierarchical
from nbkernels.cluster.kernel_kmeans import KernelKMeans, fit_kernel_kmeans
from nbkernels.cluster.spectral import SpectralClusters, fit_spectral
from nbkernels.features.base import FeatureMap
from nbkernels.features.exact import ExactFeatures, fit_exact_features
from nbkernels.features.jl import Distortion, Projection, fit_jl, jl_dimension
from nbkernels.features.kitchen_sinks import KitchenSinks, fit_kitchen_sinks
from nbkernels.features.nystrom import Nystrom, fit_nystrom
from nbkernels.kernels.bandwidth import median_distance, median_gamma, scale_gamma
from nbkernels.kernels.base import Constant, Kernel, Power, Precomputed, Product, Scaled, Sum
from nbkernels.kernels.chi_squared import ChiSquared
from nbkernels.kernels.cosine import Cosine
from nbkernels.kernels.identity import Identity
from nbkernels.kernels.laplacian import Laplacian
from nbkernels.kernels.linear import Linear
from nbkernels.kernels.matern import Matern
from nbkernels.kernels.periodic import Periodic
from nbkernels.kernels.points import dot, l1_distance, squared_distance, where
from nbkernels.kernels.polynomial import Polynomial
from nbkernels.kernels.rational_quadratic import RationalQuadratic
from nbkernels.kernels.rbf import RBF
from nbkernels.kernels.rules import Exp, LengthScaled, OnColumns, Warped, Weighted
from nbkernels.kernels.table import Table
from nbkernels.kernels.tanimoto import Tanimoto
from nbkernels.kernels.wendland import Wendland
from nbkernels.linalg.centering import centered
from nbkernels.linalg.cg import Solution, solve_cg
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.lanczos import Eigenpairs, top_eigenpairs
from nbkernels.linalg.report import ConvergenceWarning, Progress, Report
from nbkernels.linalg.rpcholesky import LowRank, pivoted_cholesky
from nbkernels.linalg.woodbury import low_rank_preconditioner
from nbkernels.losses.base import Loss
from nbkernels.losses.epsilon_insensitive import EpsilonInsensitive
from nbkernels.losses.hinge import Hinge
from nbkernels.losses.logistic import Logistic
from nbkernels.losses.squared import Squared
from nbkernels.losses.squared_hinge import SquaredHinge
from nbkernels.neighbors.index import NeighborIndex, fit_neighbors
from nbkernels.neighbors.knn import (
    NeighborClassifier,
    NeighborRegressor,
    fit_knn_classifier,
    fit_knn_regressor,
)
from nbkernels.neighbors.nadaraya_watson import Smoother, fit_nadaraya_watson
from nbkernels.neighbors.outliers import OutlierRatio, fit_outlier_ratio
from nbkernels.neighbors.propagation import Propagation, fit_label_propagation
from nbkernels.neighbors.recommender import Recommender, fit_recommender
from nbkernels.operators.banded import Banded
from nbkernels.operators.diagonal import Diagonal
from nbkernels.operators.distance import kernel_distances
from nbkernels.operators.gauss import gauss_transform
from nbkernels.operators.gram import gram, gram_diagonal
from nbkernels.operators.kronecker import Kronecker
from nbkernels.operators.low_rank import DiagonalPlusLowRank
from nbkernels.operators.matvec import matvec
from nbkernels.operators.operator import gram_operator
from nbkernels.operators.sparse_symmetric import SparseSymmetric
from nbkernels.operators.toeplitz import Toeplitz
from nbkernels.reduction.autoencoder import Autoencoder, fit_autoencoder
from nbkernels.reduction.kernel_cca import KernelCCA, fit_kernel_cca
from nbkernels.reduction.kernel_pca import KernelPCA, fit_kernel_pca
from nbkernels.reduction.lsh import HashIndex, fit_lsh
from nbkernels.reduction.mds import MDS, fit_mds
from nbkernels.reduction.pca import PCA, fit_pca
from nbkernels.solvers.coordinate_descent import fit_coordinate_descent
from nbkernels.solvers.duality import Objectives, objectives
from nbkernels.solvers.feature_logistic import fit_feature_logistic
from nbkernels.solvers.feature_ridge import fit_feature_ridge
from nbkernels.solvers.kernel_models import KernelClassifier, KernelRegressor, PairwiseClassifier
from nbkernels.solvers.kernel_sgd import fit_kernel_sgd
from nbkernels.solvers.linear_models import LinearClassifier, LinearRegressor
from nbkernels.solvers.linear_sdca import fit_linear_sdca
from nbkernels.solvers.linear_sgd import fit_linear_sgd
from nbkernels.solvers.nystrom_ridge import fit_nystrom_ridge
from nbkernels.solvers.planned_fit import PlannedClassifier, PlannedRegressor, fit
from nbkernels.solvers.planner import Option, Plan, plan
from nbkernels.solvers.ridge import fit_ridge
from nbkernels.solvers.ridge_model import RidgeModel
from nbkernels.solvers.sag import fit_sag
from nbkernels.solvers.sdca import fit_sdca
from nbkernels.solvers.variance import Variance
from nbkernels.stats.hsic import hsic_test
from nbkernels.stats.mmd import mmd_test
from nbkernels.stats.permutation import PermutationTest
from nbkernels.storage.files import load, save
from nbkernels.structure.finding import structured_operator
from nbkernels.tuning.bandwidth_search import BandwidthSearch, search_bandwidth
from nbkernels.tuning.leave_one_out import LeaveOneOut, leave_one_out
from nbkernels.tuning.sdca_path import sdca_path

__version__ = "0.1.0"

__all__ = [
    "MDS",
    "PCA",
    "RBF",
    "Autoencoder",
    "Banded",
    "BandwidthSearch",
    "ChiSquared",
    "Constant",
    "ConvergenceWarning",
    "Cosine",
    "DensityClusters",
    "Diagonal",
    "DiagonalPlusLowRank",
    "Distortion",
    "Eigenpairs",
    "EpsilonInsensitive",
    "ExactFeatures",
    "Exp",
    "FeatureMap",
    "HashIndex",
    "Hierarchy",
    "Hinge",
    "Identity",
    "Kernel",
    "KernelCCA",
    "KernelClassifier",
    "KernelKMeans",
    "KernelPCA",
    "KernelRegressor",
    "KitchenSinks",
    "Kronecker",
    "Laplacian",
    "LeaveOneOut",
    "LengthScaled",
    "Linear",
    "LinearClassifier",
    "LinearRegressor",
    "Logistic",
    "Loss",
    "LowRank",
    "Matern",
    "NeighborClassifier",
    "NeighborIndex",
    "NeighborRegressor",
    "Nystrom",
    "Objectives",
    "OnColumns",
    "Operator",
    "Option",
    "OutlierRatio",
    "PairwiseClassifier",
    "Periodic",
    "PermutationTest",
    "Plan",
    "PlannedClassifier",
    "PlannedRegressor",
    "Polynomial",
    "Power",
    "Precomputed",
    "Product",
    "Progress",
    "Projection",
    "Propagation",
    "RationalQuadratic",
    "Recommender",
    "Report",
    "RidgeModel",
    "Scaled",
    "Smoother",
    "Solution",
    "SparseSymmetric",
    "SpectralClusters",
    "Squared",
    "SquaredHinge",
    "Sum",
    "Table",
    "Tanimoto",
    "Toeplitz",
    "Variance",
    "Warped",
    "Weighted",
    "Wendland",
    "__version__",
    "centered",
    "dot",
    "fit",
    "fit_autoencoder",
    "fit_coordinate_descent",
    "fit_dbscan",
    "fit_exact_features",
    "fit_feature_logistic",
    "fit_feature_ridge",
    "fit_hierarchical",
    "fit_jl",
    "fit_kernel_cca",
    "fit_kernel_kmeans",
    "fit_kernel_pca",
    "fit_kernel_sgd",
    "fit_kitchen_sinks",
    "fit_knn_classifier",
    "fit_knn_regressor",
    "fit_label_propagation",
    "fit_linear_sdca",
    "fit_linear_sgd",
    "fit_lsh",
    "fit_mds",
    "fit_nadaraya_watson",
    "fit_neighbors",
    "fit_nystrom",
    "fit_nystrom_ridge",
    "fit_outlier_ratio",
    "fit_pca",
    "fit_recommender",
    "fit_ridge",
    "fit_sag",
    "fit_sdca",
    "fit_spectral",
    "gauss_transform",
    "gram",
    "gram_diagonal",
    "gram_operator",
    "hsic_test",
    "jl_dimension",
    "kernel_distances",
    "l1_distance",
    "leave_one_out",
    "load",
    "low_rank_preconditioner",
    "matvec",
    "median_distance",
    "median_gamma",
    "mmd_test",
    "objectives",
    "pivoted_cholesky",
    "plan",
    "save",
    "scale_gamma",
    "sdca_path",
    "search_bandwidth",
    "solve_cg",
    "sparse_rows",
    "squared_distance",
    "structured_operator",
    "top_eigenpairs",
    "where",
]
