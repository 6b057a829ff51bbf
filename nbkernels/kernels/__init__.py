"""Kernels, one formula a file, with the rules that combine them."""
