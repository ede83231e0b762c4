"""A table model as an ONNX graph, with its encoding and calibration inside."""
