"""Run nbkernels and its peers side by side, and print the ratios.

    python -m asv_benchmarks.compare [FOLDER] [--only products kernels ridge svm ...]

FOLDER holds data sets as NAME.npz, with the keys X_train, y_train, X_test and y_test; or, if they
are sparse, as NAME.train.svm.gz and NAME.test.svm.gz. Rows whose set is missing are left out.
"""

import argparse
import os
from pathlib import Path

for forced in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":  # The peers get this processor's best BLAS.
    os.environ.pop(forced, None)


def main():
    from . import (
        cluster,
        corners,
        daily,
        features,
        gaussian_processes,
        gpu,
        losses,
        odd_shapes,
        products,
        raw_tables,
        ridge,
        shapes,
        small,
        startup,
        structure,
        svm,
        timing,
        toolbox,
        unsupervised,
    )

    tables = {
        "products": lambda _: products.against_peers(),
        "kernels": lambda _: products.other_kernels(),
        "shapes": lambda _: shapes.table(),
        "odd": lambda _: odd_shapes.table(),
        "narrow": lambda _: corners.narrow_products(),
        "corners": corners.solvers,
        "liblinear": corners.liblinear,
        "ridge": ridge.against_peers,
        "svm": svm.against_peers,
        "logistic": losses.kernel_logistic,
        "linear": losses.linear,
        "nystrom": features.nystrom_ridge,
        "tables-small": lambda folder: raw_tables.against_trees(folder, raw_tables.SMALL_ROWS),
        "tables-whole": lambda folder: raw_tables.against_trees(folder, None),
        "tables-growth": raw_tables.growth,
        "gp-small": gaussian_processes.small_tables,
        "gp-whole": gaussian_processes.whole_tables,
        "gp-maps": lambda _: gaussian_processes.maps(),
        "gp-likelihoods": gaussian_processes.likelihoods,
        "map": lambda _: features.memory_map(),
        "sinks": features.kitchen_sinks,
        "projections": features.projections,
        "estimators": lambda _: daily.estimators(),
        "nu": toolbox.nu_svms,
        "density": lambda _: toolbox.densities(),
        "gradients": lambda _: toolbox.gradients(),
        "compress": toolbox.compression,
        "tuning": lambda _: daily.tuning(),
        "toeplitz": lambda _: structure.toeplitz(),
        "gauss": lambda _: structure.gauss(),
        "structures": lambda _: structure.fits(),
        "unsupervised": unsupervised.against_peers,
        "large": lambda _: unsupervised.large(),
        "hashing": lambda _: unsupervised.hashing(),
        "dask": cluster.against_threads,
        "parquet": lambda _: cluster.parquet(),
        "small": lambda _: small.table(),
        "first": lambda _: small.first_calls(),
        "startup": lambda _: startup.table(),
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", nargs="?", type=Path, help="default: the example flights")
    parser.add_argument("--only", nargs="+", choices=[*tables, "gpu"], default=list(tables))
    tables["gpu"] = gpu.table  # Only on request.
    arguments = parser.parse_args()
    if arguments.folder and not any(arguments.folder.glob("*.npz")):
        parser.error(f"{arguments.folder} holds no .npz file")
    print(timing.machine())
    for name in arguments.only:
        print(f"\n## {name}\n")
        for index, row in enumerate(tables[name](arguments.folder)):
            if index == 0:
                print("| " + " | ".join(row) + " |\n" + "|---" * len(row) + "|")
            print("| " + " | ".join(map(str, row.values())) + " |", flush=True)


if __name__ == "__main__":
    main()
