"""The searches of `Detector.for_hiding`: of an image, and of the frames of a video."""
