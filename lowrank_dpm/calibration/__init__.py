"""Turning a model into one that detects many times faster at the same accuracy."""

from lowrank_dpm.calibration.report import describe
from lowrank_dpm.calibration.run import Calibration, calibrate, run_calibration

__all__ = ["Calibration", "calibrate", "describe", "run_calibration"]
