"""Supervised solvers, one algorithm a file."""

from typing import TYPE_CHECKING

from nbkernels._compile.linking import lazy_exports

if TYPE_CHECKING:
    from nbkernels.solvers._feeding import rows_or_features
    from nbkernels.solvers._linear_fit import fit_linear_model
    from nbkernels.solvers._ridge_structure import (
        check_structure_name,
        find_structure,
        snapped_to_grid,
    )
    from nbkernels.solvers._ridge_trends import Trends, large_trends
    from nbkernels.solvers._task import NEVER_PREDICTED, as_task, named_loss
    from nbkernels.solvers._wide_batches import compact_batch, widened_sgd_model
    from nbkernels.solvers.accelerated_sdca import accelerated_ascent
    from nbkernels.solvers.gradient_ridge import (
        checked_gradients,
        fit_gradients,
        refuse_beside_gradients,
    )
    from nbkernels.solvers.linear_newton import fit_multinomial, newton_for_loss
    from nbkernels.solvers.newton import multinomial_newton, newton_each_target
    from nbkernels.solvers.one_vs_one import smo_each_pair
    from nbkernels.solvers.preconditioning import cheapest_factor, most_rank
    from nbkernels.solvers.sdca import fit_sdca
    from nbkernels.solvers.smo import MARGIN, greedy_steps, newton_steps, smo_each_target
    from nbkernels.solvers.vecchia import Covariance, vecchia_factor, vecchia_inverse
else:
    __getattr__ = lazy_exports(__name__)
