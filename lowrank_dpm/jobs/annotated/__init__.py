"""Boxes that come from annotations, in place of a detector."""
