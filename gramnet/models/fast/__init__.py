"""Faster ways to compute what a network's `forward` does. Each runs only where it is seen to agree with that."""
