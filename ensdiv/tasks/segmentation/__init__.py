"""Segmenters, which give a class for each pixel."""
