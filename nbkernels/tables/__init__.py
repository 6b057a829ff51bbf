"""From a raw table to a fitted model, for `fit` with no kernel named.

columns      reads a frame's columns as numbers: times as seconds, and categories as codes
encoding     turns those numbers into the features that the kernel sees
recipe       the kernel, and how its parameters are learned
solving      the fit on all the rows, with predictions for rows that it did not see
experts      that fit for a long table
calibration  from those predictions to probabilities and error bars

`automatic` has `fit`, and `table_fit` takes a table through these steps. `model` has the result,
which scores rows by `predictor`, and describes itself by `explaining`.
"""
