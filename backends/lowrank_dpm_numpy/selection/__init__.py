"""From candidates to detections, in kernels."""
