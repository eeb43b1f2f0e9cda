"""A stand-in for Adams Solver: it reads a dataset, loads its subroutines and integrates."""

import ctypes
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.integrate import odeint
from scipy.linalg.lapack import dgesv
from scipy.spatial.transform import Rotation

from c_tools import load_library

SOURCES = Path(__file__).with_name("host")
ALONG, SQUARE, ANGLE, SPAN = range(4)
X, Y, Z = range(3)
# Rows of (kind, axis of I, axis of J).
_OFFSET, _TILT = [(ALONG, 0, axis) for axis in (X, Y, Z)], [(SQUARE, Z, X), (SQUARE, Z, Y)]
_ROWS = {
    "SPHERICAL": _OFFSET,
    "REVOLUTE": _OFFSET + _TILT,
    "FIXED": [*_OFFSET, *_TILT, (SQUARE, X, Y)],
    "CYLINDRICAL": _OFFSET[:2] + _TILT,
    "TRANSLATIONAL": [*_OFFSET[:2], *_TILT, (SQUARE, X, Y)],
    "UNIVERSAL": [*_OFFSET, (SQUARE, Z, Z)],
    "PLANAR": _OFFSET[2:] + _TILT,
    "INLINE": _OFFSET[:2],
    "INPLANE": _OFFSET[2:],
    "PERPENDICULAR": [(SQUARE, Z, Z)],
}
_MOTIONS = {"ROTATIONAL": (ANGLE, 0, Z), "B3": (ANGLE, 0, Z), "TRANSLATIONAL": (ALONG, 0, Z)}
_MOTIONS["X"] = (ALONG, 0, X)


def read_dataset(path):
    """By kind, each statement as a dictionary of its arguments, with ``flags`` for bare words."""
    _, *lines, end = path.read_text(encoding="utf-8").splitlines()
    assert end == "END"
    assert max(len(line.encode()) for line in lines) <= 80
    text = "\n".join(line for line in lines if not line.startswith("!"))
    statements = defaultdict(list)
    for line in text.replace("\n,", ",").splitlines():
        kind, _, rest = line.partition("/")
        rest, _, function = rest.partition(", FUNCTION = ")
        function, _, routine = function.partition("\\, ROUTINE = ")
        found, values = {"flags": [], "FUNCTION": function, "ROUTINE": routine}, None
        for item in rest.split(", "):
            key, _, value = item.rpartition(" = ")
            if key:
                values = found[key] = []
            (found["flags"] if values is None else values).append(value)
        statements[kind].append(found)
    return statements


def numbers(statement, *keys, default=()):
    return np.array([x for key in keys for x in statement.get(key, default)], float)


def ids(statement, *keys):
    return numbers(statement, *keys).astype(int).tolist()


def attitude(statement):
    return Rotation.from_euler("ZXZ", numbers(statement, "REULER", default=[0, 0, 0]))


class _Statement(ctypes.Structure):
    _fields_ = (("ID", ctypes.c_int), ("NPAR", ctypes.c_int), ("PAR", ctypes.c_void_p))


class Routine:
    def __init__(self, library, statement):
        self.function = library[statement["ROUTINE"].partition("::")[2]]
        self.user = np.array(
            re.fullmatch(r"USER\((.*)\)", statement["FUNCTION"])[1].split(","), float
        )
        own = _Statement(int(statement["flags"][0]), len(self.user), self.user.ctypes.data)
        self.statement, self.result = ctypes.byref(own), (ctypes.c_double * 6)()

    def __call__(self, time, order_or_dflag=0, iflag=0):
        self.function(self.statement, ctypes.c_double(time), order_or_dflag, iflag, self.result)
        return self.result


class Host:
    def __init__(self, folder, name="mechanism"):
        self.dataset = dataset = read_dataset(folder / f"{name}.adm")
        host = [SOURCES / "host.c", f"-I{SOURCES}", "-O1"]
        self.library = load_library(folder / f"{name}.c", *host)
        self._read_parts()
        self.forces = [(s, Routine(self.library, s)) for s in dataset["GFORCE"] + dataset["SFORCE"]]
        self.diffs = [Routine(self.library, statement) for statement in dataset["DIFF"]]
        self._appliers = [self._applier(*force) for force in self.forces]
        self.start += [numbers(statement, "IC")[0] for statement in dataset["DIFF"]]
        self._read_constraints()
        gravity = (dataset["ACCGRAV"] or [{}])[0]
        self.gravity = numbers(gravity, "IGRAV", "JGRAV", "KGRAV", default=[0])
        size = 6 * self.parts + len(self.rows)
        self._arrays = self.gravity, np.zeros((size, size)), np.zeros(size), np.zeros((size, 2))
        self._state, self._rates = np.array(self.start), np.zeros(len(self.start))
        self._pointers = [
            ctypes.c_void_p(a.ctypes.data) for a in (self._state, self._rates, *self._arrays)
        ]

    def _shared(self, name, shape):
        return np.ctypeslib.as_array(
            (ctypes.c_double * int(np.prod(shape))).in_dll(self.library, name)
        ).reshape(shape)

    def _read_parts(self):
        markers, parts = self._shared("markers", (200, 13)), self._shared("parts", (20, 10))
        for number, marker in enumerate(self.dataset["MARKER"], start=1):
            place, axes = numbers(marker, "QP", default=[0, 0, 0]), attitude(marker).as_matrix().T
            markers[number] = [ids(marker, "PART")[0] - 1, *place, *axes.flat]
        ground, *moving = self.dataset["PART"]
        assert "GROUND" in ground["flags"]
        self.parts, self.start, self.markers = len(moving), [], markers
        for number, part in enumerate(moving, start=1):
            assert markers[ids(part, "CM")[0]].tolist() == [number, 0, 0, 0, *np.eye(3).flat]
            xx, yy, zz, xy, xz, yz = numbers(part, "IP")
            parts[number] = [*numbers(part, "MASS"), xx, -xy, -xz, -xy, yy, -yz, -xz, -yz, zz]
            spin = attitude(part).apply(numbers(part, "WX", "WY", "WZ"))
            velocity = numbers(part, "VX", "VY", "VZ")
            self.start += [*numbers(part, "QG"), *attitude(part).as_quat(), *velocity, *spin]

    def _read_constraints(self):
        dataset, rows, self.motions = self.dataset, [], []
        for joint in dataset["JOINT"] + dataset["JPRIM"]:
            rows += [
                [k, *ids(joint, "I", "J"), *axes, 0, 0, 0] for k, *axes in _ROWS[joint["flags"][1]]
            ]
        for link in dataset["GCON"]:
            i, j, span = re.fullmatch(r"DM\((\d+), (\d+)\) - (.*)", link["FUNCTION"]).groups()
            rows.append([SPAN, i, j, 0, 0, span, 0, 0])
        for motion in dataset["MOTION"]:
            joint = dataset["JOINT"][ids(motion, "JOINT")[0] - 1] if "JOINT" in motion else motion
            kind, *axes = _MOTIONS[motion["flags"][1]]
            self.motions.append((len(rows), self._target(motion)))
            rows.append([kind, *ids(joint, "I", "J"), *axes, 0, 0, 0])
        self.rows = self._shared("rows", (120, 8))[: len(rows)]
        self.rows[:] = np.array(rows, float).reshape(-1, 8)

    def _target(self, motion):
        """A motion's value and two derivatives."""
        if not motion["ROUTINE"]:
            terms = re.fullmatch(r"(\S+)(?: \+ \((\S+)\)\*TIME)?", motion["FUNCTION"]).groups(0)
            start, speed = map(float, terms)
            return lambda time: (start + speed * time, speed, 0)
        routine = Routine(self.library, motion)
        if "VELOCITY" not in motion["flags"]:
            return lambda time: [routine(time, order)[0] for order in range(3)]
        start = numbers(motion, "ICDISP")[0]  # right at the start, where alone it is used
        return lambda time: (start, routine(time)[0], routine(time, 1)[0])

    def _applier(self, statement, routine):
        if "RM" in statement:
            floating = self.dataset["MARKER"][ids(statement, "JFLOAT")[0] - 1]
            assert "FLOATING" in floating["flags"]
            return self.library.apply_general, ids(statement, "I", "JFLOAT", "RM"), routine
        is_rotational = "ROTATIONAL" in statement["flags"]
        return self.library.apply_scalar, [*ids(statement, "I", "J"), is_rotational], routine

    def flag(self, name):
        return ctypes.c_int.in_dll(self.library, name)

    @property
    def complaint(self):
        return (ctypes.c_char * 500).in_dll(self.library, "complaint").value.decode()

    def set_up(self, iflag):
        """For each routine, how many measures it read while all were zero, and its result."""
        self.flag("is_setting_up").value, found = 1, []
        for routine in [routine for _, routine in self.forces] + self.diffs:
            self.flag("measures_read").value = 0
            result = list(routine(0.0, iflag=iflag))
            found.append((self.flag("measures_read").value, result))
        self.flag("is_setting_up").value = 0
        return found

    def rates(self, state, time):
        self._state[:], count = state, self.parts
        self.library.place(count, *self._pointers[:2])
        for apply, markers, routine in self._appliers:
            apply(*markers, routine(time))
        for row, target in self.motions:
            self.rows[row, 5:] = target(time)
        self.library.equations(len(self.rows), *self._pointers[2:])
        *_, self.solution, fault = dgesv(*self._arrays[1:3])
        assert fault == 0
        self._rates[: 13 * count].reshape(-1, 13)[:, 7:] = self.solution[: 6 * count].reshape(-1, 6)
        self._rates[13 * count :] = [routine(time)[0] for routine in self.diffs]
        return self._rates.copy()

    def run(self, times, tolerance, **options):
        """The states by SciPy, after Adams' set-up calls and its checks of the start."""
        self.set_up(1), self.set_up(3)
        self.rates(self.start, 0.0)
        _, matrix, _, errors = self._arrays
        assert abs(errors).max() < 1e-9, "The initial conditions break a joint."
        jacobian = matrix[6 * self.parts :, : 6 * self.parts]
        assert np.linalg.matrix_rank(jacobian, 1e-8) == len(self.rows), "A constraint is redundant."
        options = {"rtol": tolerance, "atol": tolerance / 100, "mxstep": 10**6, **options}
        states = odeint(self.rates, self.start, times, **options)
        assert not self.complaint
        return states

    def positions(self, states, request):
        """Of the marker in a request for a displacement. They follow the bodies' order."""
        wanted = [s for s in self.dataset["REQUEST"] if "DISPLACEMENT" in s["flags"]][request]
        part, *arm = self.markers[ids(wanted, "I")[0], :4]
        own = states[:, 13 * int(part - 1) :]
        return own[:, :3] + Rotation.from_quat(own[:, 3:7]).apply(arm)
