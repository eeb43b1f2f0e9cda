import jax
import numpy as np

from jaxmbd.kernel.program import Program


class Function(Program):
    def __init__(self, function, examples, backend):
        self.function = function
        inputs = jax.eval_shape(lambda: list(examples))
        super().__init__(inputs, jax.eval_shape(self.compute, *inputs), backend)

    def compute(self, *operands):
        return jax.tree.leaves(self.function(*operands))


def assert_native_equals_xla(function, *batches, tolerance=1e-12, nudge=0):
    """Each argument is a batch. Lanes must match XLA closely, and a lone run bit for bit.

    Some random programs are chaotic. They are allowed as much as XLA's own result moves when the
    arguments change by `nudge`.
    """
    native = Function(function, [batch[0] for batch in batches], "native")
    together = jax.vmap(native)(*batches)
    plain = jax.jit(native.compute)
    for run, arguments in enumerate(zip(*batches, strict=True)):
        nudged = [x * (1 + nudge) if nudge else x for x in arguments]
        results = zip(together, native(*arguments), plain(*arguments), plain(*nudged), strict=True)
        for in_batch, alone, expected, shifted in results:
            assert alone.dtype == expected.dtype
            np.testing.assert_array_equal(in_batch[run], alone)
            spread = np.abs(shifted - expected).max() if nudge else 0
            np.testing.assert_allclose(alone, expected, rtol=tolerance, atol=tolerance + spread)
