"""Drawings of detections, of counts and of models."""

from lowrank_dpm.drawing.counts import draw_counts
from lowrank_dpm.drawing.detections import draw_detections
from lowrank_dpm.drawing.model import draw_model
