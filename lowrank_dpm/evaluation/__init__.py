"""Measuring a detector against annotated images."""

from lowrank_dpm.evaluation.curve import Curve
from lowrank_dpm.evaluation.matching import Outcome, match_detections
from lowrank_dpm.evaluation.metrics import METRICS
from lowrank_dpm.evaluation.plotting import check_plot_path
from lowrank_dpm.evaluation.report import Report
from lowrank_dpm.evaluation.scoring import evaluate, score_detections
from lowrank_dpm.evaluation.thresholds import best_f1_threshold
