"""From a feature pyramid to scored hypotheses."""
