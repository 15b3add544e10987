"""Turning a model into one that detects many times faster at the same accuracy."""

from lowrank_dpm.calibration.one_model import Calibration
from lowrank_dpm.calibration.report import describe
from lowrank_dpm.calibration.run import calibrate, calibrate_each, run_calibration

__all__ = ["Calibration", "calibrate", "calibrate_each", "describe", "run_calibration"]
