"""Linear algebra that sees a matrix only through the interface in `interface`."""
