"""The package on a GPU. It has no names of its own: the usual ones take `device="cuda"`."""
