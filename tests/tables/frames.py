"""Raw tables whose truth is known."""

import numpy as np
import pandas as pd

EFFECTS = {"ash": -1.0, "elm": 0.0, "oak": 1.5}


def raw_table(n, seed=0):
    """Return a frame of every kind of column, and a function of it with a deviation near 1.8."""
    rng = np.random.default_rng(seed)
    seconds = rng.integers(0, 60 * 86_400, n)
    frame = pd.DataFrame(
        {
            "income": 1e9 * np.exp(2 * rng.standard_normal(n)),
            "tree": rng.choice(list(EFFECTS), n),
            "is_new": rng.random(n) < 0.3,
            "when": pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, unit="s"),
            "age": np.where(rng.random(n) < 0.2, np.nan, rng.random(n)),
            "noise": rng.standard_normal(n),
            "id": [f"row {seed} {i}" for i in range(n)],
            "constant": 7,
        }
    )
    truth = (
        np.log(frame.income / 1e9) / 2
        + frame.tree.map(EFFECTS).astype(float)
        + frame.is_new
        + np.sin(2 * np.pi * seconds / 86_400)
        + frame.age.fillna(2.0)
    )
    return frame, truth.to_numpy()


def noisy(truth, seed=0, deviation=0.2):
    return truth + deviation * np.random.default_rng(seed + 100).standard_normal(len(truth))


def rmse(model, X, truth):
    return float(np.sqrt(np.mean((model.predict(X) - truth) ** 2)))
