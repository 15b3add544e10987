"""Whole jobs: searching files, and hiding, cutting out, labelling or reviewing what is found."""
