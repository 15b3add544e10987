"""Boxes as x1, y1, x2, y2: how they overlap and move, NMS, and the detections that hold them."""

from lowrank_dpm.boxes.detections import Detections, as_detections
from lowrank_dpm.boxes.geometry import clip, mirrored_moves, side_lengths, turned_boxes
from lowrank_dpm.boxes.overlap import MIN_OVERLAP, best_overlaps, coverage, iou
