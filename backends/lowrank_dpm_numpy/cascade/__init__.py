"""The cascades: a file for each kind of stage, and the rules between them."""
