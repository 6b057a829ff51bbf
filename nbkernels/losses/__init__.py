"""Losses, one a file, each with what Fenchel duality needs of it."""
