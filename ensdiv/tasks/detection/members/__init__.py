"""Read a detector, and give its graph from frames to outputs."""
