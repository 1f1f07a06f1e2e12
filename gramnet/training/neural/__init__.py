"""Fitting networks. This is the only package that imports Lightning."""
