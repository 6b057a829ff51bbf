"""The generated routine that scores every pair of many small classes, for a few points at once.

The points lie side by side in the vector registers, so a class may have any number of centres, and
a pair's score never leaves the registers. `prediction/votes.py` explains the coefficients.
"""

from nbkernels._compile.pointers import INT
from nbkernels._compile.simd.assembler import DOUBLE, Code, Value, Variable, routine
from nbkernels._compile.static import request

TALLY_LANES = 16  # The points. They fill several registers, so that the additions overlap.


@routine
def _tally(
    code: Code,
    by_pair: bool,
    values: Value,
    coef: Value,
    bounds: Value,
    k: Value,
    intercept: Value,
    totals: Value,
    out: Value,
    stride: Value,
    count: Value,
) -> None:
    """Write each pair's scores to a row of `out` if `by_pair`, and otherwise each class's votes.

    Args:
        code: The routine being written.
        by_pair: Its setting.
        values: For each centre, its kernel values against `TALLY_LANES` points.
        coef: The coefficients, in k - 1 rows with a column for each centre.
        bounds: Class a has the centres from `bounds[a]` to `bounds[a + 1]`.
        k: The number of classes.
        intercept: One for each pair.
        totals: 2 k `TALLY_LANES` zeros, in which each class's wins and margins are summed.
        out: Where to write the results, with a column for each point.
        stride: The distance between its rows.
        count: The number of its columns to write.
    """
    values = values.pointer_to(DOUBLE)
    coef = coef.pointer_to(DOUBLE)
    bounds = bounds.pointer_to(INT)
    intercept = intercept.pointer_to(DOUBLE)
    out = out.pointer_to(DOUBLE)
    zero = code.real(0, DOUBLE, TALLY_LANES)
    wins = totals.pointer_to(DOUBLE)
    margins = wins + k * TALLY_LANES
    n_centres = bounds[k]

    def group_sum(group: Value, row: Value) -> Value:
        total = Variable(zero)
        with code.loop(bounds[group], bounds[group + 1]) as j:
            total.value += (values + j * TALLY_LANES).load(TALLY_LANES) * coef[row * n_centres + j]
        return total.value

    def total_of(sums: Value, group: Value) -> Value:
        return (sums + group * TALLY_LANES).load(TALLY_LANES)

    def add_to(sums: Value, group: Value, amount: Value) -> None:
        (sums + group * TALLY_LANES).store(total_of(sums, group) + amount)

    pair = Variable(code.integer(0))
    with code.loop(0, k) as a:
        with code.loop(a + 1, k) as b:
            score = group_sum(a, row=b - 1) + group_sum(b, row=a) + intercept[pair.value]
            if by_pair:
                (out + pair.value * stride).store(score, count)
            else:
                won_by_later = (score > 0).select(zero.like(1.0), 0.0)
                add_to(wins, a, 1.0 - won_by_later)
                add_to(wins, b, won_by_later)
                add_to(margins, a, 0.0 - score)
                add_to(margins, b, score)
            pair.value += 1
        if not by_pair:  # Class a has now met every other.
            margin = total_of(margins, a)
            tie_breaker = margin / (3.0 * (margin.intrinsic("fabs") + 1.0))
            (out + a * stride).store(total_of(wins, a) + tie_breaker, count)


# For `addresses`: the routine that writes the votes, and the one that writes the pairs' scores.
TALLIES = request((_tally, False), (_tally, True))
