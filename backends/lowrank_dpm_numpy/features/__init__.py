"""From pixels to the levels of a pyramid, whole or in windows."""
