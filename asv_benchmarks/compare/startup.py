"""What a new process waits for."""

import subprocess
import sys

from ..benchmarks import compile_cache, solvers_ridge
from .timing import best_seconds

TIMED = (
    "{setup}\nimport time\nstart = time.perf_counter()\n{code}\nprint(time.perf_counter() - start)"
)


def _seconds(code, setup=""):
    command = [sys.executable, "-c", TIMED.format(code=code, setup=setup)]
    return min(float(subprocess.check_output(command)) for _ in range(2))


def table():
    suite = compile_cache.StartUp()
    for name in (name for name in vars(type(suite)) if name.startswith("timeraw_")):
        program = getattr(suite, name)()
        seconds = _seconds(program) if isinstance(program, str) else _seconds(*program)
        yield {
            "Work": name.removeprefix("timeraw_").replace("_", " "),
            "Result": f"{seconds:.2f} s",
        }
    predict = solvers_ridge.Predict()
    predict.setup()
    t = best_seconds({"one": predict.time_one_at_a_time, "batch": predict.time_batch})
    each = f"{t['one'] / len(predict.X_test) * 1e6:.2f} microseconds"
    yield {
        "Work": "`predict_one`",
        "Result": f"{each}, {t['one'] / t['batch']:.1f}x the batch's cost",
    }
