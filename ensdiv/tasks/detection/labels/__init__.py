"""Read the labels of a detector's photos."""
