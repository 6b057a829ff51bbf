"""The back end for an NVIDIA GPU. It has no public names: the usual ones take `device="cuda"`.

| File         | Job                                                            |
|--------------|----------------------------------------------------------------|
| `backend`    | `CudaBackend`, the only way in                                 |
| `operator`   | A `GramOperator`, for the exact solvers                        |
| `shards`     | `Examples` and a `Shard`, for Nystrom ridge                    |
| `models`     | Predictions and transforms                                     |
| `products`   | `gram` and `matvec`                                            |
| `tiles`      | A kernel compiled for the GPU, on which all of the above rest  |
| `points`     | The part of its formula that is computed once for each point   |
| `source`     | The code of the part that is computed for each pair            |
| `primitives` | All that needs numba-cuda's compiler                           |
| `arrays`     | Checking arrays, and moving them to the GPU and back           |

Here, the *host* is this process's memory, and the *device* is the GPU's.
"""
