"""The stages of `engine.graph.load`: all that knows ONNX's file format and schemas."""
