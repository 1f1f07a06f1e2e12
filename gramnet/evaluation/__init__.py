"""Metrics, calibration, decisions, explanations and reports. All of it works on a Classifier, whatever its model."""
