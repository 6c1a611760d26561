"""tilelang, the kernel language that bundles a TVM and has its own lowering, code generation and calls."""
