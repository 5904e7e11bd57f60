"""A trained model: loading it, embedding images with it, and writing it as ONNX."""
