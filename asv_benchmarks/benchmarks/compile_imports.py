"""How much of the package one solver pulls in. Unlike the time to import, a count has no noise."""

import subprocess
import sys

COUNT_MODULES = """
import sys
import nbkernels.solvers.{solver}
print(sum(name.startswith("nbkernels.") for name in sys.modules))
"""


class Imports:
    """The `nbkernels.*` modules that a new process has loaded after importing a solver's module."""

    params = ["ridge", "sdca", "kernel_sgd", "nystrom_ridge", "linear_sdca"]
    param_names = ["solver"]

    def track_modules(self, solver):
        program = COUNT_MODULES.format(solver=solver)
        return int(subprocess.check_output([sys.executable, "-c", program]))

    track_modules.unit = "modules"
