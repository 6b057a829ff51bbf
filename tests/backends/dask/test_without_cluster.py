"""With no cluster, the fits that never needed one compute their Dask input here."""


def test_the_fits_run_in_this_process(programs):
    programs.write(
        "fits.py",
        """
        import dask.array as da
        import numpy as np
        import nbkernels as nbk

        X = np.random.default_rng(0).standard_normal((2100, 2))
        y = np.sin(X[:, 0])
        for fit in (
            lambda X: nbk.fit_sdca(X, y > 0, nbk.RBF(), loss="logistic", lam=1),
            lambda X: nbk.fit(X, y, nbk.RBF(), lam=1, exact=True),
            lambda X: nbk.fit_gp(X, y, nbk.RBF(), 0.1, False, method="blocks", memory_budget=1e7),
        ):
            print(np.array_equal(fit(da.from_array(X, 500)).coef, fit(X).coef))
        """,
    )
    assert programs.run("fits.py").split() == ["True"] * 3
