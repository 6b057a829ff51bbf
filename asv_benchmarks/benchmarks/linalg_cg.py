import nbkernels as nbk

from .workloads import flights

LAM = 0.1
RANK = 500


class Solve:
    """`solve_cg` on the Gram operator of 5,000 flights. The preconditioner is built beforehand."""

    params = ["none", "low rank"]
    param_names = ["preconditioner"]
    timeout = 300

    def setup(self, preconditioner):
        X, _, self.y, _ = flights(5000)
        self.operator = nbk.gram_operator(nbk.RBF(0.125), X)
        self.inverse = None
        if preconditioner == "low rank":
            factor = nbk.pivoted_cholesky(self.operator, RANK).factor
            self.inverse = nbk.low_rank_preconditioner(factor, LAM)
        self.solve()

    def solve(self):
        return nbk.solve_cg(self.operator, self.y, lam=LAM, preconditioner=self.inverse)

    def time_solve(self, preconditioner):
        self.solve()

    def peakmem_solve(self, preconditioner):
        self.solve()

    def track_iterations(self, preconditioner):
        return self.solve().report.iterations

    track_iterations.unit = "iterations"

    def track_residual(self, preconditioner):
        return self.solve().report.residual

    track_residual.unit = "relative residual"
