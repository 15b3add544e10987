"""The formats in which detections are written."""
