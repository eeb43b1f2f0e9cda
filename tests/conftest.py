import jaxmbd  # noqa: F401  (turns on 64-bit JAX)
