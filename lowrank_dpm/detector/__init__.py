"""The detector: images in, detections out."""

from lowrank_dpm.detector.detector import Detector, hog
