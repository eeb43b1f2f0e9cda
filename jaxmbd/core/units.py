"""The SI unit of each built-in signal."""

_QUANTITIES = {
    "m": "x y z ex ey ez penetration length position shape modal",
    "m/s": "vx vy vz slip slips",
    "m/s^2": "ax ay az",
    "rad": "angle angles tilt",
    "rad/s": "wx wy wz",
    "rad/s^2": "alpha_x alpha_y alpha_z",
    "N": "fx fy fz force tension normal_force normal_forces friction_force film_fx film_fy"
    " section_force",
    "N m": "tx ty tz torque film_torque section_moment",
    "1": "rotation rotations stretch spin_ratio",
    "J": "strain_energy",
    "1/m": "curvature",
}
_UNITS = {quantity: unit for unit, names in _QUANTITIES.items() for quantity in names.split()}


def signal_unit(name: str) -> str | None:
    """The unit of a signal such as ``"slider.ax"``, or of one entry such as ``"pin.slips[0]"``.

    It is None where the name does not tell: for a signal of a user's own part, and for a drive's
    ``speed``, which turns in a motor and slides in an actuator.
    """
    owner, _, quantity = name.partition("[")[0].rpartition(".")
    return _UNITS.get(quantity) if owner else None
