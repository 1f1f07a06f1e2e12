"""The models and their features behind scikit-learn's interfaces."""
