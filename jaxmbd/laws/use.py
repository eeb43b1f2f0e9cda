"""How a joint calls a law, ours or a user's: a plain function, a module or a subclass."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmbd.core.conversion import argument_count
from jaxmbd.core.errors import ModelError
from jaxmbd.core.protocols import with_shape
from jaxmbd.core.quantities import quantity
from jaxmbd.core.vectors import Array, Scalar, dot
from jaxmbd.laws.friction import FrictionLaw
from jaxmbd.laws.normal import GRADUAL_LAWS, NormalLaw, never_tensile

_TYPICAL_DEPTH = 1e-6  # m
_NO_SLIP = 1e-12  # m/s: gives a surface at rest a direction's worth of stiffness


def normal_field(**options: Any) -> Any:
    signatures = [("depth", "approach_speed"), ("depth", "approach_speed", "impact_speed")]
    return quantity("N", signatures=signatures, **options)


def check_normal(law: Any, field: str = "normal") -> None:
    if not callable(law) or isinstance(law, FrictionLaw):
        raise ModelError(f"{field} must be a law, such as HuntCrossley(stiffness=...).")


def prepared(law: Any, radial_clearance: Scalar | None) -> Any:
    return law.prepared(radial_clearance) if isinstance(law, NormalLaw) else law


def may_jump(law: Any) -> bool:
    """Whether it may push at no depth at all. A subclass of one of our laws can do anything."""
    return type(law) not in GRADUAL_LAWS


def needs_impact_speed(law: Any) -> bool:
    return argument_count(law) == 3


def normal_force(law: Any, depth: Array, approach_speed: Array, impact_speed: Array) -> Array:
    is_apart = depth <= 0
    # A law such as depth**1.5 must not see a negative depth, or its NaN spoils the gradient.
    arguments = (jnp.where(is_apart, _TYPICAL_DEPTH, depth), approach_speed, impact_speed)
    force = with_shape(law(*arguments[: argument_count(law)]), (), "the normal law's force")
    return jnp.where(is_apart, 0.0, never_tensile(force))


def work_along(force: Any, depth: Array) -> Array:
    """The integral of a function of depth from zero to `depth`.

    It is Gauss's rule in the square root of depth, which is exact for Hertz's power.
    """
    points, weights = np.polynomial.legendre.leggauss(12)
    roots = (points + 1) / 2
    return depth * dot(jax.vmap(force)(depth * roots**2), weights * roots)


def friction_field(**options: Any) -> Any:
    signatures = [("slip", "normal_force"), ("slip", "normal_force", "state")]
    return quantity("N", signatures=signatures, default=None, **options)


def check_friction(law: Any) -> None:
    if law is None:
        return
    if not callable(law) or isinstance(law, NormalLaw):
        raise ModelError("friction must be a law, such as LuGre(...), or None.")
    if _has_state(law) and not isinstance(law, FrictionLaw):
        raise ModelError("a friction law with a state must be a subclass of FrictionLaw.")
    if _has_state(law) and len(law.state_scales()) == 0:
        raise ModelError("a friction law with a state must define state_scales().")


def friction_scales(law: Any, slip_shape: tuple[int, ...]) -> Array:
    """For the flattened state."""
    return (
        jnp.repeat(jnp.asarray(law.state_scales()), math.prod(slip_shape))
        if _has_state(law)
        else jnp.zeros(0)
    )


def initial_friction_states(law: Any, slip: Array) -> Array:
    return jnp.ravel(law.initial_state(slip)) if _has_state(law) else jnp.zeros(0)


def friction_force(law: Any, slip: Array, load: Any, states: Array) -> tuple[Array, Array]:
    """What resists `slip`, and the rate of the flattened `states`."""
    if not _has_state(law):
        speed = jnp.sqrt(dot(slip, slip) + _NO_SLIP**2) if slip.ndim else slip
        force = with_shape(law(speed, load), (), "the friction law's force")
        return force * slip / speed if slip.ndim else force, states
    state = states.reshape(len(states) // slip.size, *slip.shape)
    result = law(slip, load, state)
    if not isinstance(result, tuple) or len(result) != 2:
        raise ModelError("a friction law with a state must return the force and the state's rate.")
    return (
        with_shape(result[0], slip.shape, "the friction law's force"),
        with_shape(result[1], state.shape, "the friction law's state rate").ravel(),
    )


def _has_state(law: Any) -> bool:
    return law is not None and argument_count(law) == 3
