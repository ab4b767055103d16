"""Reduce a detector's outputs to what a run stores."""
