"""From the reference to ONNX graphs at each precision, and from those to plans."""
