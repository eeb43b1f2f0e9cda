"""PART and MARKER statements. A part's own frame is at its centre of mass, with its body's axes."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmbd.core.frames import PLANAR, Pose, Space
from jaxmbd.core.protocols import Body, Marker
from jaxmbd.core.rotations import PlanarRotation, Rotation
from jaxmbd.core.vectors import Array, from_components, join
from jaxmbd.export.adams_solver.dataset import Dataset
from jaxmbd.parts.joints import X, Y, Z
from jaxmbd.system.equations import System
from jaxmbd.system.layout import Motion
from jaxmbd.system.model import GROUND

# Quaternions that put a marker's z axis, which Adams' joints go by, along each axis of its frame.
_Z_ALONG = {X: [0.5, 0.5, 0.5, 0.5], Y: [0.5, -0.5, -0.5, -0.5], Z: [1.0, 0.0, 0.0, 0.0]}


class Frame(NamedTuple):
    position: Any
    quaternion: Any

    @classmethod
    def of(cls, pose: Pose) -> "Frame":
        return cls(pose.position, _quaternion(pose.rotation))


class Part(NamedTuple):
    mass: Any
    inertia: Any  # 3x3
    centre: Frame
    velocity: Any  # in the ground's axes
    spin: Any  # in its own


class Markers:
    """Writes the parts, and then each marker when it is first asked for."""

    def __init__(self, dataset: Dataset, system: System, motion: Motion):
        self._dataset, model = dataset, system.model
        self._ids: dict[tuple[str, int], int] = {}
        self._frames = {GROUND: _frame(Marker(), model.space)}  # each in its part
        for name, marker in model[GROUND].items():
            self._frames[f"{GROUND}.{name}"] = _frame(marker, model.space)
        dataset.comment(GROUND)
        self._parts = {GROUND: dataset.add("PART", "GROUND")}
        self.ground = self.on(GROUND)
        count = len(model.bodies)
        positions, velocities = (flat.reshape(count, -1) for flat in motion[:2])
        for (name, body), *own in zip(model.bodies.items(), positions, velocities, strict=True):
            part, frames = jax.device_get(_part(body, *own, model.space))
            self._frames |= {name + suffix: frame for suffix, frame in frames.items()}
            dataset.comment(name)
            self._parts[name] = self._add_part(part)
            dataset.add("MARKER", part=self._parts[name])
            self.on(name)

    def on(self, frame: str, z_along: int = Z) -> int:
        """The id of a marker at `frame`."""
        if (frame, z_along) not in self._ids:
            position, quaternion = self._frames[frame]
            self._ids[frame, z_along] = self._dataset.add(
                "MARKER",
                part=self._parts[owner_of(frame)],
                qp=position,
                reuler=_euler_angles(quaternion, _Z_ALONG[z_along]),
            )
        return self._ids[frame, z_along]

    def floating(self, frame: str) -> int:
        return self._dataset.add("MARKER", "FLOATING", part=self._parts[owner_of(frame)])

    def _add_part(self, part: Part) -> int:
        products = -part.inertia[[0, 0, 1], [1, 2, 2]]  # Adams takes the integrals of x y and so on
        speeds = zip(
            ("vx", "vy", "vz", "wx", "wy", "wz"), [*part.velocity, *part.spin], strict=True
        )
        return self._dataset.add(
            "PART",
            mass=part.mass,
            cm=self._dataset.next_id("MARKER"),
            ip=[*np.diag(part.inertia), *products],
            qg=part.centre.position,
            reuler=_euler_angles(part.centre.quaternion, _Z_ALONG[Z]),
            **dict(speeds),
        )


def owner_of(frame: str) -> str:
    return frame.partition(".")[0]


@jax.jit(static_argnums=1)
def _frame(marker: Marker, space: Space) -> Frame:
    return Frame.of(marker.placed_pose(space))


@jax.jit(static_argnums=3)
def _part(body: Body, position: Array, velocity: Array, space: Space) -> tuple[Part, Any]:
    """With the frame of the body and of each marker, by what follows the body's name."""
    count, still = len(space.translations), jnp.zeros_like(velocity)
    matrix = jax.jacfwd(lambda rates: body.inertial_force(position, still, rates, space))(still)
    # In the plane, the other two moments have no effect, but Adams needs them.
    inertia = matrix[-1, -1] * np.eye(3) if space == PLANAR else matrix[count:, count:]
    centre = Pose(space.vector(position[:count]), space.rotation_from(position[count:]))
    spin = from_components(velocity[count:], space.rotations)
    part = Part(matrix[0, 0], inertia, Frame.of(centre), space.vector(velocity[:count]), spin)
    centred = join([np.zeros(count), space.rotation().parameters])
    suffixes = {"": None} | {f".{name}": name for name in body.marker_names()}
    return part, {end: Frame.of(body.pose(centred, name, space)) for end, name in suffixes.items()}


def _quaternion(rotation: Rotation) -> Array:
    if isinstance(rotation, PlanarRotation):
        return join([jnp.cos(rotation.parameters / 2), 0, 0, jnp.sin(rotation.parameters / 2)])
    return rotation.parameters


def _euler_angles(outer: Any, inner: Any) -> list[float]:
    """About z, x and z, of a product of quaternions.

    SciPy's would lose half of their digits where the two z axes nearly coincide.
    """
    from scipy.spatial.transform import Rotation as Attitude

    first, second = (Attitude.from_quat(np.array(q), scalar_first=True) for q in (outer, inner))
    w, x, y, z = (first * second).as_quat(scalar_first=True)
    half_sum = math.atan2(z, w)
    half_difference = math.atan2(y, x) if x or y else half_sum
    tilt = 2 * math.atan2(math.hypot(x, y), math.hypot(w, z))
    return [half_sum + half_difference, tilt, half_sum - half_difference]
