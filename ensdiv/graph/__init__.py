"""Read, rewrite and run ONNX graphs."""
