"""Learn the trend, the season and the noise of the Mauna Loa record to 1992, and forecast it.

python examples/co2_forecast.py [PICTURE]
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import nbkernels as nbk

picture = sys.argv[1] if len(sys.argv) > 1 else "co2_forecast.png"
record = np.load(Path(__file__).parent / "data" / "co2.npz")
years = 1958.24 + record["week"][:, None] * (7 / 365.25)
ppm = record["ppm"]
known = years[:, 0] < 1993

# The form follows Rasmussen and Williams (2006). Every amplitude, length and period starts at 1.
trend = nbk.RBF()
seasons = nbk.Periodic() * nbk.RBF()
wobbles = nbk.RationalQuadratic()
weather = nbk.Matern(0.5)  # Noise that lasts a week or so. Without it, the wobbles would fit that.
gp = nbk.fit_gp(years[known], ppm[known], trend + seasons + wobbles + weather)
print(gp)

forecast = gp.predict(years[~known])
std = gp.predict_std(years[~known], noise=True)
print(f"RMSE of the forecast, in ppm: {np.sqrt(np.mean((forecast - ppm[~known]) ** 2)):.2f}")

figure, axes = plt.subplots(figsize=(9, 4.5), layout="constrained")
axes.plot(years, ppm, "k.", markersize=1.5, label="measured")
axes.plot(years[~known], forecast, "C1", label="forecast from the end of 1992")
low = forecast - 1.96 * std
high = forecast + 1.96 * std
axes.fill_between(years[~known, 0], low, high, color="C1", alpha=0.25, label="95% band")
axes.set(xlabel="year", ylabel="CO₂ at Mauna Loa, ppm")
axes.legend()
figure.savefig(picture)
