"""Writing functions in LLVM IR, and turning them into machine code."""
