"""The CPU back end: machine code generated from Python through llvmlite."""
