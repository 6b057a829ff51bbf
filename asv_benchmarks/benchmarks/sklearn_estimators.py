from .workloads import late_flights, small_classes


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


class ManyClasses:
    """400 classes of 3 rows."""

    timeout = 600

    def setup(self):
        import nbkernels.sklearn

        self.X, self.y = small_classes()
        self.estimator = nbkernels.sklearn.SVC(kernel="linear")
        self.estimator.fit(self.X[:90], self.y[:90]).predict(self.X)

    def time_fit_and_predict(self):
        self.estimator.fit(self.X, self.y).predict(self.X)

    def peakmem_fit_and_predict(self):
        self.time_fit_and_predict()
