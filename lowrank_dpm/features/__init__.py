"""From a picture to a pyramid of HOG features."""
