"""A table of checks, each of which passes or fails."""

import dataclasses
from typing import NamedTuple

from jaxmbd.core.errors import unknown_name


class Check(NamedTuple):
    name: str
    value: float
    limit: float
    is_minimum: bool  # whether the value must reach the limit, or else stay within it
    note: str = ""

    @property
    def ok(self) -> bool:
        return bool(self.value >= self.limit if self.is_minimum else self.value <= self.limit)


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """Print it for the table, or index it by a check's name."""

    checks: tuple[Check, ...]

    @property
    def ok(self) -> bool:
        return all(check.ok for check in self.checks)

    def __getitem__(self, name: str) -> Check:
        by_name = {check.name: check for check in self.checks}
        if name not in by_name:
            raise unknown_name("The report has no check", name, by_name)
        return by_name[name]

    def __repr__(self) -> str:
        width = max(len(check.name) for check in self.checks)
        return "\n".join(
            f"{'pass' if c.ok else 'FAIL'}  {c.name:{width}}  {c.value:9.3g} "
            f"{'>=' if c.is_minimum else '<='} {c.limit:<6.3g} {c.note}".rstrip()
            for c in self.checks
        )
