"""Writing a folder that predicts without torch: ONNX graphs for the networks, and compression to a size."""
