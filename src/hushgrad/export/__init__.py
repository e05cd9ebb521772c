"""A model of a table as ONNX, with its preprocessing inside."""
