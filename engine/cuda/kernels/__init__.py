"""The generated kernels. Each is a function that writes itself into a `Kernel`."""
