"""Choosing `lam`, the bandwidth and the solver; and `fit`, which chooses for the user."""
