"""Fitting: the Lightning loop, the linear solver, and the run folder. The only package that imports Lightning."""
