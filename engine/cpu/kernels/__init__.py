"""The generated kernels, one family a file."""
