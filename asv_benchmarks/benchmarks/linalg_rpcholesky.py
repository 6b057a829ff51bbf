import nbkernels as nbk

from .workloads import flights


class PivotedCholesky:
    params = [200, 1000]
    param_names = ["rank"]
    timeout = 300

    def setup(self, rank):
        self.operator = nbk.gram_operator(nbk.RBF(0.125), next(flights(20_000)))
        nbk.pivoted_cholesky(self.operator, 2)

    def time_factor(self, rank):
        nbk.pivoted_cholesky(self.operator, rank)

    def peakmem_factor(self, rank):
        self.time_factor(rank)

    def track_trace_error(self, rank):
        return nbk.pivoted_cholesky(self.operator, rank).trace_error / self.operator.size

    track_trace_error.unit = "share of the trace"
