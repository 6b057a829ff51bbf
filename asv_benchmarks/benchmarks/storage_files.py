import tempfile
from pathlib import Path

import nbkernels as nbk

from .workloads import flights


class Files:
    timeout = 600

    def setup(self):
        X, _, y, _ = flights(3000)
        self.model = nbk.fit_ridge(X, y, nbk.RBF(0.125), lam=0.1, variance=True)
        self.folder = tempfile.TemporaryDirectory()
        self.path = Path(self.folder.name) / "model.nbk"
        self.time_save()

    def teardown(self):
        self.folder.cleanup()

    def time_save(self):
        nbk.save(self.model, self.path)

    def time_load(self):
        nbk.load(self.path)
