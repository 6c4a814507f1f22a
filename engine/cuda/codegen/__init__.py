"""A small builder of CUDA functions, and the printing of them as CUDA C."""
