"""Fitting with an optax optimiser and reverse-mode gradients, for many parameters at once."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmbd.core.vectors import Array
from jaxmbd.study.fitting.experiment import Experiment, Points, stacked
from jaxmbd.study.fitting.rig import Order, Rig

if TYPE_CHECKING:
    import optax


def trained(
    experiment: Experiment,
    point: Points,
    is_used: np.ndarray,
    optimiser: "optax.GradientTransformation",
    iterations: int,
) -> tuple[Points, np.ndarray]:
    """The best point that was met, and its residuals. Only the samples that are used count."""
    import optax

    rows, windows = experiment.rows, range(len(experiment.windows))
    orders = stacked([experiment.order(point.take(0), w, rows, rows, np.inf) for w in windows])
    orders = orders._replace(rows=np.full(len(windows), np.inf))  # a gradient needs a whole run
    data = experiment.rig, orders, experiment.measured(rows), is_used
    stepper = optax.with_extra_args_support(optimiser)

    @jax.jit
    def proposed(point: Points, state: Any, loss: Array, gradient: Points, data: Any) -> Any:
        def value(point: Points) -> Array:
            return _loss(point, *data)[0]

        updates, state = stepper.update(
            gradient, state, point, value=loss, grad=gradient, value_fn=value
        )
        return optax.apply_updates(point, updates), state

    def inside(point: Points) -> Points:
        shared, local = map(np.asarray, point)
        return Points(experiment.region.nearest(shared[0])[None], local)

    experiment.meter.say("descending")
    state, best, least, last_good = stepper.init(point), point, np.inf, point
    residuals = np.full((1, *is_used.shape), np.nan)
    for _ in range(iterations + 1):
        (loss, (own, steps)), gradient = _loss_and_gradient(point, *data)
        experiment.meter.add(len(windows), 3 * float(steps))
        if not all(np.isfinite(x).all() for x in (loss, *gradient)):
            if point is last_good:
                break
            point = Points(*((a + b) / 2 for a, b in zip(point, last_good, strict=True)))
            continue
        if loss < least:
            best, least, residuals = point, loss, np.asarray(own)[None]
        last_good, (point, state) = point, proposed(point, state, loss, gradient, data)
        point = inside(point)
    return best, residuals


def _loss(point: Points, rig: Rig, orders: Order, measured: Array, is_used: Array) -> Any:
    """The log-likelihood for unknown noise levels, for each sample."""
    shared = jnp.repeat(point.shared, len(measured), axis=0)
    reading = jax.vmap(rig.read)(orders._replace(coordinates=jnp.hstack([shared, point.local[0]])))
    residuals = jnp.where(jnp.isnan(measured), 0, reading.values - jnp.nan_to_num(measured))
    squares, counts = jnp.sum((residuals * is_used) ** 2, axis=(0, 1)), is_used.sum(axis=(0, 1))
    loss = counts @ jnp.log(squares + 1e-200) / counts.sum()
    return loss, (residuals, reading.ending.steps.sum())


_loss_and_gradient = jax.jit(jax.value_and_grad(_loss, has_aux=True))
