"""Texts to tokens, and tokens to ids and n-gram features."""
