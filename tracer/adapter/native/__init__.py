"""What writes the call log too often to be Python. It is LLVM IR, which TVM's own JIT compiles."""
