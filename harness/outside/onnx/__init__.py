"""The bridge to ONNX, the models that ship with opgauge, and ONNX's own node cases."""
