"""What is learned from: labels, objects and their copies, folds, and the windows that suit them."""
