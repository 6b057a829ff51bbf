"""The planner's estimates of the operations and the bytes that each solver needs.

An operation is one float32 vector operation on one lane, as in `GramOperator.cost`. Throughout, n
is the number of rows, m the number of features, and `entry` the operations for one float32 kernel
value or feature. A `stored` matrix is computed once and kept. Otherwise each pass recomputes it.

The counts of iterations are those that standardised data and a moderate lam have needed. So an
estimate is good for ranking the solvers, and can be wrong by a factor of several.
"""

import math
from typing import NamedTuple

from nbkernels._compile import pool_size, processor
from nbkernels._compile.formula.routines import entry_costs
from nbkernels.kernels.base import Kernel
from nbkernels.linalg.cholesky import FAST_UP_TO
from nbkernels.linalg.stored import COST_PER_BYTE
from nbkernels.losses.base import Loss
from nbkernels.losses.squared import Squared
from nbkernels.solvers._dual import is_piecewise_linear
from nbkernels.solvers._sketched_ridge import sketch_height

# Bytes of a number.
_FLOAT32 = 4
_FLOAT64 = 8

_LANE_RATE = 3.4e9  # Operations a second on one lane: about one for each cycle of the clock.

# Operations for...
_FIXED_COST = 1e8  # any fit's checks, and its calls from Python;
_WRITE_COST = 12.0  # writing one byte of new memory;
_FACTOR_COST = 1.4  # one float32 multiplication in a factorisation;
_MONOMIAL_COST = 70.0  # one feature of an exact map;
_STEP_COST = 60.0  # one feature in a coordinate step, which waits on memory, on one thread.

_FLOAT64_FACTOR = 2  # A float64 value costs this many in float32, since a vector has fewer lanes.
_SPARSE_FACTOR = 2  # A non-zero costs this many dense coordinates, since it is found by its index.
_EPOCHS = 25.0  # Passes of coordinate steps over all the rows, until SDCA converges.

# Exact ridge.
_CHOLESKY_EVALUATIONS = 4  # Times n^2 float32 values, to fill the matrix and to check the answer.
_CG_CHECK_EVALUATIONS = 3  # Times n^2 float32 values, for CG's true residuals and the intercept.
_CG_BASE_RANK = 600  # The preconditioner's rank is about this,
_CG_RANK_PER_ROOT = 8  # plus this many times sqrt(n).
_CG_ITERATIONS = 4  # CG then takes this many iterations,
_CG_ITERATIONS_POWER = 0.15  # times n to this power.
_CG_CORE_COST = 9.0  # Times the cube of the rank: the rounds of pivots, and Woodbury's inverse.
_CG_ROW_BYTES = 200  # For CG's vectors.

# `fit_sdca`.
FRUGAL_ROW_BYTES = 3072.0  # Its budget for each row, when the plan is to store nothing.
_SMO_SUPPORT_SHARE = 0.3  # The share of the rows that become support vectors.
_SMO_VISITS = 3  # How often the Gram matrix's row of a support vector is needed.
_SMO_BLOCK_ENTRIES = 2e3  # Kernel values for each row, in the blocks of the working sets.
_SDCA_LEAST_RANK = 1024  # Accelerated SDCA models the Gram matrix with at least this rank,
_SDCA_RANK_PER_ROOT = 4  # or with this many times sqrt(n), if its budget allows.
_SDCA_FACTOR_BYTES = 12  # For each entry of that model's factor.
_SDCA_PRODUCTS = 5  # Its products with the Gram matrix: with that rank,
_SDCA_FRUGAL_PRODUCTS = 12  # and with the lower rank of a frugal budget.

# Ridge on features.
_STORED_FEATURE_COST = 12.0  # What `sketch_height` is told that a stored feature costs.
_UNSKETCHED_PASSES = 4.0  # Over the features, if the preconditioner is made from every row.
_SKETCHED_PASSES = 6  # The passes that do not depend on the height of a sketch.
_SKETCHED_BITS = 20  # The bits of accuracy to gain. A pass gains about log2(height / m).
_PASS_COST = 8  # For each feature in a pass: its products with the vectors.
_PASS_OVERHEAD = 1.3  # A feature in a pass costs this many times reading or computing it.
_TALL_SQUARE_BYTES = 32.0  # Times m^2: the preconditioner's matrices.
_TALL_ROW_BYTES = 50.0  # For the targets, the weights and the like.

# `fit_linear_sdca`.
_LINEAR_STEP_FEATURES = 40  # A step's fixed work is as much as that for this many features.
_LINEAR_ROW_BYTES = 100.0  # For the dual coefficients, the order of the rows and the like.
_NYSTROM_SQUARE_BYTES = 24.0  # Times m^2: the centres' Gram matrix, and its factor.

# Bytes for each target beyond the first.
_DUAL_TARGET_ROW_BYTES = 120.0  # For each row, in a solver on the Gram matrix.
_PRIMAL_TARGET_ROW_BYTES = 40.0  # For each row, in a solver on features,
_PRIMAL_TARGET_FEATURE_BYTES = 320.0  # and for each feature.


class Workload(NamedTuple):
    """What the cost of a fit depends on, whichever solver does it."""

    n: int
    entry: float  # Operations for one float32 kernel value.
    loss: Loss
    extra_targets: int  # Those beyond the first. They count towards memory only.


class Cost(NamedTuple):
    """What a solver needs."""

    operations: float
    bytes: float


def seconds(operations: float) -> float:
    """Roughly how long so many operations take, on all the lanes of all the threads."""
    lanes = processor.SHAPE.vector_bytes / _FLOAT32
    return operations / (_LANE_RATE * lanes * pool_size())


def entry_cost(kernel: Kernel, d: int, nonzeros: float | None) -> float:
    """The operations for one float32 kernel value, on rows of d columns or so many non-zeros."""
    fixed, per_coordinate = entry_costs(kernel._formula)
    coordinates = d if nonzeros is None else _SPARSE_FACTOR * nonzeros
    return fixed + per_coordinate * coordinates


def uses_cholesky(n: float, stored: bool) -> bool:
    """Whether the plan for exact ridge is to factor the Gram matrix, and not to run CG."""
    return stored and n <= FAST_UP_TO


# The solvers, for one target


def _cholesky_ridge(n: float, entry: float) -> Cost:
    """`fit_ridge` by Cholesky: fill a float64 matrix, and factor it."""
    factoring = _FACTOR_COST * n**3 / 3
    filling = n * n * (_CHOLESKY_EVALUATIONS * entry + _FLOAT64 * _WRITE_COST)
    return Cost(factoring + filling, _FLOAT64 * n * n)


def _cg_ridge(n: float, entry: float, stored: bool) -> Cost:
    """`fit_ridge` by CG, with float32 products and an n x rank float32 preconditioner."""
    rank = min(n, _CG_BASE_RANK + _CG_RANK_PER_ROOT * math.sqrt(n))
    pivoting = (_FACTOR_COST * n + _CG_CORE_COST * rank) * rank**2
    pivot_rows = n * rank * (entry + _FLOAT32 * _WRITE_COST)

    # The matrix is symmetric, so only half of its entries are ever computed.
    if stored:
        storing = n * n * (entry / 2 + _FLOAT32 * _WRITE_COST)
        product = _FLOAT32 * COST_PER_BYTE * n * n
        matrix_bytes = _FLOAT32 * n * n
    else:
        storing = 0.0
        product = n * n * entry / 2
        matrix_bytes = 0.0

    iterations = _CG_ITERATIONS * n**_CG_ITERATIONS_POWER
    preconditioning = 2 * _FLOAT32 * COST_PER_BYTE * n * rank  # It reads the factor twice.
    checking = _CG_CHECK_EVALUATIONS * n * n * entry
    iterating = iterations * (product + preconditioning) + checking
    return Cost(
        operations=pivoting + pivot_rows + storing + iterating,
        bytes=matrix_bytes + _FLOAT32 * n * rank + _CG_ROW_BYTES * n,
    )


def _ridge(n: float, entry: float, stored: bool) -> Cost:
    """`fit_ridge` on a matrix with no structure."""
    cost = _cholesky_ridge(n, entry) if uses_cholesky(n, stored) else _cg_ridge(n, entry, stored)
    return Cost(_FIXED_COST + cost.operations, cost.bytes)


def _smo(n: float, entry: float, stored: bool) -> Cost:
    """`fit_sdca` by SMO. What it may store is a cache of the support vectors' rows."""
    entries = _SMO_SUPPORT_SHARE * n * n
    memory = FRUGAL_ROW_BYTES * n
    if stored:  # An entry is computed and written once, and read at each visit.
        per_entry = entry + _FLOAT32 * _WRITE_COST + _SMO_VISITS * _FLOAT32 * COST_PER_BYTE
        memory += _FLOAT32 * entries
    else:
        per_entry = _SMO_VISITS * entry
    operations = entries * per_entry + _SMO_BLOCK_ENTRIES * n * entry
    return Cost(_FIXED_COST + operations, memory)


def _accelerated_sdca(n: float, entry: float, stored: bool) -> Cost:
    """`fit_sdca` for a smooth loss. What it may store is a better low-rank model of the matrix."""
    if stored:
        rank = min(n, max(_SDCA_LEAST_RANK, _SDCA_RANK_PER_ROOT * math.sqrt(n)))
        products = _SDCA_PRODUCTS
    else:
        rank = min(n, FRUGAL_ROW_BYTES / _SDCA_FACTOR_BYTES)
        products = _SDCA_FRUGAL_PRODUCTS
    multiplying = products * n * n * entry / 2
    # The model is made by pivoted Cholesky, and the coordinate steps are taken on its factor.
    modelling = n * rank * (_FACTOR_COST * rank + _EPOCHS * _STEP_COST)
    return Cost(
        operations=_FIXED_COST + multiplying + modelling,
        bytes=max(_SDCA_FACTOR_BYTES * n * rank, FRUGAL_ROW_BYTES * n),
    )


def _ridge_on_features(n: int, m: int, entry: float, stored: bool, whitened: bool) -> Cost:
    """CG on the normal equations, preconditioned by a sketch of the features with `height` rows.

    Nystrom features are `whitened` by the Cholesky factor of the centres' Gram matrix.
    """
    height = float(sketch_height(n, m, _STORED_FEATURE_COST if stored else entry))
    multiplications = height * m * m / 2  # For one triangle of the sketch's Gram matrix.
    if whitened:  # The triangular solves take as many again.
        multiplications *= 2
    if height == n:  # The sketch is the features themselves, in float64.
        multiplications *= _FLOAT64_FACTOR
        passes = _UNSKETCHED_PASSES
    else:
        passes = _SKETCHED_PASSES + _SKETCHED_BITS / math.log2(height / m)
    preconditioner = _FACTOR_COST * (multiplications + m**3)

    # Operations for each of the n m features.
    if stored:
        storing = _FLOAT64_FACTOR * entry + _FLOAT64 * _WRITE_COST
        fetching = _FLOAT64 * COST_PER_BYTE
        feature_bytes = float(_FLOAT64) * n * m
    else:
        storing = 0.0
        fetching = entry
        feature_bytes = 0.0
    per_feature = storing + passes * (_PASS_COST + fetching * _PASS_OVERHEAD)

    sketch_bytes = _FLOAT64 * height * m
    return Cost(
        operations=_FIXED_COST + preconditioner + float(n) * m * per_feature,
        bytes=feature_bytes + sketch_bytes + _TALL_SQUARE_BYTES * m * m + _TALL_ROW_BYTES * n,
    )


def _linear_sdca(n: int, m: int, entry: float, stored: bool) -> Cost:
    """`fit_linear_sdca`: epochs of coordinate steps, each on the features of one row."""
    if stored:
        computing = entry + _FLOAT64 * _WRITE_COST
        feature_bytes = float(_FLOAT64) * n * m
    else:
        computing = _EPOCHS * 2 * entry  # Twice an epoch: for the steps, and for the duality gap.
        feature_bytes = 0.0
    per_feature = computing + _EPOCHS * _STEP_COST
    return Cost(
        operations=_FIXED_COST + float(n) * (m + _LINEAR_STEP_FEATURES) * per_feature,
        bytes=feature_bytes + _LINEAR_ROW_BYTES * n,
    )


def general_ridge(n: int, entry: float) -> float:
    """The operations of `fit_ridge` on a matrix with no structure, stored if that is faster."""
    return min(_ridge(n, entry, stored).operations for stored in (True, False))


# The ways to fit, for any loss and any number of targets


def _with_dual_targets(cost: Cost, work: Workload) -> Cost:
    """Add the memory for the other targets, in a solver on the Gram matrix."""
    per_target = _DUAL_TARGET_ROW_BYTES * work.n
    return Cost(cost.operations, cost.bytes + work.extra_targets * per_target)


def _with_primal_targets(cost: Cost, work: Workload, m: int) -> Cost:
    """Add the memory for the other targets, in a solver on m features."""
    per_target = _PRIMAL_TARGET_ROW_BYTES * work.n + _PRIMAL_TARGET_FEATURE_BYTES * m
    return Cost(cost.operations, cost.bytes + work.extra_targets * per_target)


def with_kernel(work: Workload, stored: bool) -> Cost:
    """The cost of `fit_ridge`, or of `fit_sdca` for any loss but the squared."""
    n = float(work.n)
    if type(work.loss) is Squared:
        cost = _ridge(n, work.entry, stored)
    elif is_piecewise_linear(work.loss):
        cost = _smo(n, work.entry, stored)
    else:
        cost = _accelerated_sdca(n, work.entry, stored)
    return _with_dual_targets(cost, work)


def with_structure(work: Workload, operations: float, memory: float) -> Cost:
    """The cost of `fit_ridge` through a structure, whose own solver needs so much."""
    return _with_dual_targets(Cost(_FIXED_COST + operations, memory), work)


def with_exact_map(work: Workload, m: int, stored: bool) -> Cost:
    """The cost of `fit_feature_ridge`, or of `fit_linear_sdca`, on m exact features."""
    if type(work.loss) is Squared:
        cost = _ridge_on_features(work.n, m, _MONOMIAL_COST, stored, whitened=False)
    else:
        cost = _linear_sdca(work.n, m, _MONOMIAL_COST, stored)
    return _with_primal_targets(cost, work, m)


def with_centers(work: Workload, m: int, stored: bool) -> Cost:
    """The cost of `fit_nystrom_ridge`, or of `fit_linear_sdca`, on m Nystrom centres."""
    if type(work.loss) is Squared:
        cost = _ridge_on_features(work.n, m, work.entry, stored, whitened=True)
    else:
        # A feature takes a float64 kernel value, and its share of a triangular solve.
        feature = _FLOAT64_FACTOR * work.entry + _FACTOR_COST * m
        cost = _linear_sdca(work.n, m, feature, stored)
        cost = Cost(cost.operations, cost.bytes + _NYSTROM_SQUARE_BYTES * m**2)
    return _with_primal_targets(cost, work, m)
