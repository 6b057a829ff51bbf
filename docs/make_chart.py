"""Draw the README's chart from the tables of benchmarks.md: python docs/make_chart.py [FILE]"""

import re
import sys
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parent
# A label, and where its ratio stands: the section, the start of the row, and the column.
BARS = [
    ("Gram matrix, 16 columns, against rbf_kernel", "Products", "float32 | 16", 3),
    ("Its product with a vector, against NumPy and KeOps", "Products", "float32 | 16", 5),
    ("Exact ridge, against KernelRidge in float32", "Exact ridge", "elevators", 4),
    ("SVM on a9a, against Intel's scikit-learn", "SVMs", "a9a", 4),
    ("SVM on 26 classes, against LIBSVM and Intel's", "SVMs", "letter", 4),
    ("SVR, against Intel's scikit-learn", "SVMs", "elevators", 4),
    ("Nystrom ridge, against Nystroem and Ridge", "Nystrom ridge", "`fit_nystrom_ridge`", 4),
    ("Kitchen sinks, against RBFSampler", "Kitchen sinks", "float32", 4),
    ("Kernel PCA, against KernelPCA", "Reduction", "Kernel PCA", 3),
]


def ratio(section, start, column):
    text = (DOCS / "benchmarks.md").read_text("utf-8").split(f"\n## {section}")[1]
    row = next(line for line in text.splitlines() if line.startswith(f"| {start}"))
    return float(re.findall(r"\d+\.\d+", row.split("|")[1 + column])[-1])


ratios = [ratio(*bar[1:]) for bar in BARS]
figure, panel = plt.subplots(figsize=(8, 3), layout="constrained")
bars = panel.barh([bar[0] for bar in BARS], ratios, color="#2a6f97")
panel.bar_label(bars, fmt="%.1fx", padding=3)
panel.axvline(1, color="black", linewidth=0.8)
panel.invert_yaxis()
panel.margins(x=0.1)
panel.set_xlabel("Times as fast as the peer, on 2 cores")
panel.spines[["top", "right"]].set_visible(False)
figure.savefig(sys.argv[1] if sys.argv[1:] else DOCS / "speed.png", dpi=110)
print(*ratios)
