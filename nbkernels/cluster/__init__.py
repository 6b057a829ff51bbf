"""Clustering with a kernel."""
