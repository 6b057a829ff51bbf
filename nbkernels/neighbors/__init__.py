"""Methods that look at the rows near a point, in the distance that a kernel induces."""

from typing import TYPE_CHECKING

from nbkernels._compile.linking import lazy_exports

if TYPE_CHECKING:
    from nbkernels.neighbors.coarse import coarse_preconditioner
    from nbkernels.neighbors.graph import checked_graph_input, graph_of
    from nbkernels.neighbors.index import one_row, prepare_search, solve_neighbors
    from nbkernels.neighbors.nearest import (
        Tally,
        column_argmin,
        nearest_others,
        nearest_to,
        new_heaps,
        offer,
        sort_heaps,
        top_k,
        within_gap,
    )
    from nbkernels.neighbors.search import searchable
else:
    __getattr__ = lazy_exports(__name__)
