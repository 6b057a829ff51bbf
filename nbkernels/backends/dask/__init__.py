"""The back end for a Dask cluster. It has no public names: the usual ones take Dask's collections.

| File      | Job                                                               |
|-----------|-------------------------------------------------------------------|
| `backend` | `DaskBackend`, the only way in                                    |
| `gram`    | A `GramOperator` whose products the workers share                 |
| `shards`  | `Examples` and a `Shard` whose sums are taken chunk by chunk      |
| `lazy`    | Predictions and products as lazy arrays                           |
| `rows`    | Rows that stay on the workers, and reductions over their chunks   |
| `arrays`  | From any collection to an array that is cut between rows only     |
| `tasks`   | Sending work to the workers, and adding up their results in order |
"""

from importlib.util import find_spec

if find_spec("distributed") is None:
    raise ModuleNotFoundError(
        'Dask collections need the extra: pip install "nbkernels[dask]"', name="distributed"
    )
