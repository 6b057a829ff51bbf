from .workloads import late_flights


class SmallFits:
    """On so few rows, the checks and the calls from Python are much of the time."""

    params = ["SVC", "SVR", "KernelRidge", "KernelLogisticRegression", "Nystroem", "RBFSampler"]
    param_names = ["estimator"]
    timeout = 600

    def setup(self, estimator):
        import nbkernels.sklearn

        self.X, _, self.y, _ = late_flights(500)
        self.estimator = getattr(nbkernels.sklearn, estimator)(gamma=0.125)
        self.time_fit(estimator)

    def time_fit(self, estimator):
        self.estimator.fit(self.X, self.y)
