"""What is chosen on held-out images: colour, turns, NMS, stages and the default threshold."""
