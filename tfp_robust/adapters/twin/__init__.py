"""A twin: the graph of an ONNX or TFLite file in TensorFlow's operations, which give it a gradient."""
