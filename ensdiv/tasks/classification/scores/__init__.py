"""Reduce a classifier's outputs to what a run stores."""
