"""The GPU back end. Nothing here imports CuPy until a GPU is asked for."""
