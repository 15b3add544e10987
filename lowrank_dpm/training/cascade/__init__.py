"""Calibration: the low-rank roots of Yan et al., and the thresholds of the cascades."""
