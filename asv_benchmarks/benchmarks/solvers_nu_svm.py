import nbkernels as nbk

from .workloads import smooth_targets

KERNEL = nbk.RBF(0.2)
FITS = {
    "one class": lambda X, y: nbk.fit_one_class_svm(X, KERNEL, nu=0.3),
    "classes": lambda X, y: nbk.fit_nu_svc(X, y > y.mean(), KERNEL, nu=0.3),
    "regression": lambda X, y: nbk.fit_nu_svr(X, y, KERNEL, nu=0.3, lam=1),
}


class Fit:
    params = list(FITS)
    param_names = ("problem",)

    def setup(self, problem):
        self.X, self.y = smooth_targets(15_000)[::2]
        self.time_fit(problem)

    def time_fit(self, problem):
        return FITS[problem](self.X, self.y)

    def peakmem_fit(self, problem):
        self.time_fit(problem)

    def track_violation(self, problem):
        return self.time_fit(problem).report.residual
