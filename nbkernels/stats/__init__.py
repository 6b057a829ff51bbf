"""Hypothesis tests by permutation."""
