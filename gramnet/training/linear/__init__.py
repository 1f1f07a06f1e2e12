"""Fitting the models that end in a linear solver. Nothing here imports torch."""
