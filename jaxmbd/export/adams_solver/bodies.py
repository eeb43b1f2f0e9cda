"""PART and MARKER statements. A part's own frame is at its centre of mass, with its body's axes."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmbd.core.frames import PLANAR, Pose, Space
from jaxmbd.core.protocols import Body
from jaxmbd.core.rotations import PlanarRotation, Rotation
from jaxmbd.core.vectors import Array, from_components, join
from jaxmbd.export.adams_solver.dataset import Dataset
from jaxmbd.parts.joints import X, Y, Z
from jaxmbd.system.equations import Motion, System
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


class Geometry(NamedTuple):
    """The assembled model, as numbers."""

    parts: dict[str, Part]
    frames: dict[str, Frame]  # each in its part

    @classmethod
    def of(cls, system: System, motion: Motion) -> "Geometry":
        model, layout, space = system.model, system.layout, system.model.space
        positions = system.by_body(motion.position, layout.positions)
        velocities = system.by_body(motion.velocity, layout.velocities)
        parts = {n: _part(b, positions[n], velocities[n], space) for n, b in model.bodies.items()}
        centred = join([_at_origin(space)] * len(parts))
        poses = system.poses(centred, model.frame_names())
        return cls(parts, {name: Frame.of(pose) for name, pose in poses.items()})


class Markers:
    """Writes the parts, and then each marker when it is first asked for."""

    def __init__(self, dataset: Dataset, geometry: Geometry, order: list[str]):
        self._dataset, self._frames = dataset, geometry.frames
        self._ids: dict[tuple[str, int], int] = {}
        dataset.comment(GROUND)
        self._parts = {GROUND: dataset.add("PART", "GROUND")}
        self.ground = self.on(GROUND)
        for name in order:
            dataset.comment(name)
            self._parts[name] = self._add_part(geometry.parts[name])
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


def _at_origin(space: Space) -> Array:
    return join([np.zeros(len(space.translations)), space.rotation().parameters])


def _part(body: Body, position: Array, velocity: Array, space: Space) -> Part:
    count, still = len(space.translations), jnp.zeros_like(velocity)
    matrix = jax.jacfwd(lambda rates: body.inertial_force(position, still, rates, space))(still)
    # In the plane, the other two moments have no effect, but Adams needs them.
    inertia = matrix[-1, -1] * np.eye(3) if space == PLANAR else matrix[count:, count:]
    centre = Pose(space.vector(position[:count]), space.rotation_from(position[count:]))
    spin = from_components(velocity[count:], space.rotations)
    return Part(matrix[0, 0], inertia, Frame.of(centre), space.vector(velocity[:count]), spin)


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
