"""Tune an SVM in a scikit-learn pipeline, on a DataFrame with string labels.

python examples/sklearn_search.py [ROWS]
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from nbkernels.sklearn import SVC  # The one change, from `sklearn.svm`.

rows = int(sys.argv[1]) if len(sys.argv) > 1 else 12_000
columns = ["month", "day", "weekday", "plane_age", "air_time", "distance", "departure", "arrival"]
with np.load(Path(__file__).parent / "data" / "flights.npz") as data:
    flights = pd.DataFrame(data["X"], columns=columns)
    outcome = pd.cut(data["y"], [-np.inf, -10, 15, np.inf], labels=["early", "on time", "late"])
X, X_test, y, y_test = train_test_split(flights, outcome, train_size=rows, random_state=0)

grid = {"svc__C": [1, 10], "svc__gamma": [0.03, 0.1, 0.3]}
search = GridSearchCV(make_pipeline(StandardScaler(), SVC()), grid, cv=3, n_jobs=2)
start = time.perf_counter()
search.fit(X, y)

print(f"19 fits on up to {rows:,} flights took {time.perf_counter() - start:.1f} s")
print(f"Best: {search.best_params_}")
print(f"Right: {search.score(X_test, y_test):.1%}")
print(f"Right by always guessing the commonest: {y_test.value_counts().max() / len(y_test):.1%}")
