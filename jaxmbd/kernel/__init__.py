"""A second way to run a JAX trace: folded to scalars, compiled by LLVM, batched in SIMD lanes."""
