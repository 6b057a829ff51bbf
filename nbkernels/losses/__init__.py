"""Losses, one a file, each with what Fenchel duality needs of it."""

from typing import TYPE_CHECKING

from nbkernels._compile.linking import lazy_exports

if TYPE_CHECKING:
    from nbkernels.losses.epsilon_insensitive import EpsilonInsensitive
    from nbkernels.losses.hinge import Hinge
    from nbkernels.losses.huber import Huber
    from nbkernels.losses.logistic import Logistic
    from nbkernels.losses.poisson import Poisson
    from nbkernels.losses.quantile import Quantile
    from nbkernels.losses.squared import Squared
    from nbkernels.losses.squared_hinge import SquaredHinge
else:
    __getattr__ = lazy_exports(__name__)
