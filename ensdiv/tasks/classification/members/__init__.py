"""Read a classifier, and give its graph from frames to outputs."""
