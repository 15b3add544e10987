"""What an output is called, and which files it may replace."""
