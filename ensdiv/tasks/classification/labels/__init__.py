"""Read the labels of a classifier's photos."""
