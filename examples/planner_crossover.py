"""Time each of the planner's options as the rows grow, and mark the one that it chooses.

python examples/planner_crossover.py [MOST_ROWS] [PICTURE]
"""

import sys
import time

import matplotlib.pyplot as plt
import numpy as np

import nbkernels as nbk

most_rows = int(sys.argv[1]) if len(sys.argv) > 1 else 64_000
picture = sys.argv[2] if len(sys.argv) > 2 else "planner_crossover.png"
sizes = [n for n in 1000 * 2 ** np.arange(10) if n <= most_rows]
rng = np.random.default_rng(0)
X = rng.standard_normal((sizes[-1], 8))
y = np.sin(X[:, 0] * X[:, 1]) + 0.3 * rng.standard_normal(len(X))


def seconds(n, kernel, option):
    """The better of two runs, so that compilation is left out."""
    times = []
    for _ in range(2):
        start = time.perf_counter()
        nbk.fit(X[:n], y[:n], kernel, option=option, progress=False)
        times.append(time.perf_counter() - start)
    return min(times)


kernels = {"RBF": nbk.RBF(1 / 8), "Polynomial of degree 5": nbk.Polynomial(5, 1 / 16)}
figure, panels = plt.subplots(1, 2, figsize=(11, 4.5), sharey=True, layout="constrained")
for panel, (name, kernel) in zip(panels, kernels.items(), strict=True):
    curves = {}
    chosen = []
    for n in sizes:
        plan = nbk.plan(n, 8, kernel)
        # Options that the planner expects to be far slower would take too long to time.
        hopeful = [o for o in plan.options if o.fits and o.seconds < 5 * plan.choice.seconds]
        times = {str(option): seconds(n, kernel, option) for option in hopeful}
        for option, taken in times.items():
            curves.setdefault(option, []).append((n, taken))
        chosen.append(times[str(plan.choice)])
        print(f"{name}, {n} rows: {plan.choice}, {chosen[-1] / min(times.values()):.2f}x the best")
    for option, points in curves.items():
        colour = {"kernel": "C0", "approximate": "C1", "exact": "C2"}[option.split()[0].strip(",")]
        style = ".--" if option.endswith("stored") else ".-"
        panel.loglog(*zip(*points, strict=True), style, color=colour, label=option)
    panel.loglog(sizes, chosen, "ko", fillstyle="none", markersize=11, label="the planner's choice")
    panel.set(title=f"Ridge, {name}, 8 columns", xlabel="rows")
panels[0].set(ylabel="seconds")
lines = {line.get_label(): line for panel in panels for line in panel.lines}
handles = [lines[label] for label in sorted(lines)]
figure.legend(handles=handles, loc="outside lower center", ncols=4)
figure.savefig(picture)
