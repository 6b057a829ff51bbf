"""Feature maps: exact, random and adaptive ones, Nystrom features, and random projections."""

from typing import TYPE_CHECKING

from nbkernels._compile.linking import lazy_exports

if TYPE_CHECKING:
    from nbkernels.features._adaptation import adapt_frequencies
    from nbkernels.features._quadrature import product_rule
    from nbkernels.features.base import as_feature_map
    from nbkernels.features.encoder import fill_features
    from nbkernels.features.feature_matrix import feature_rows, forward_product, write_features
    from nbkernels.features.nystrom import (
        choose_centers,
        nystrom_encoder,
    )
    from nbkernels.features.shard import LabeledRows, as_examples
    from nbkernels.features.sketch import SKETCH_UNIT
else:
    __getattr__ = lazy_exports(__name__)
