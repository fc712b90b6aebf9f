"""The covariance structures by name: their codes, parameter counts and equivalences."""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple, TypeVar

from lgmix.errors import InputError
from lgmix.kernels.covariance import EQUAL, IDENTITY, VARIABLE

Choice = TypeVar("Choice")

# Each comes after the simpler ones whose solutions it starts from.
STRUCTURES = (
    "EII",
    "VII",
    "EEI",
    "VEI",
    "EVI",
    "VVI",
    "EEE",
    "VEE",
    "EVE",
    "VVE",
    "EEV",
    "VEV",
    "EVV",
    "VVV",
)
PATTERNS = ("EGARI", "EGAR", "GARI", "GAR")
_CODES = {"I": IDENTITY, "E": EQUAL, "V": VARIABLE}


class Form(NamedTuple):
    """Phi's pattern and Omega's structure, in the order that the kernel takes them."""

    order: int
    shared: int
    isotropic: int
    volume: int
    shape: int
    orientation: int

    @classmethod
    def named(cls, covariance: str, temporal: str = "EGARI", order: int = 0) -> "Form":
        codes = (_CODES[letter] for letter in covariance)
        return cls(order, int(temporal.startswith("E")), int(temporal.endswith("I")), *codes)

    @property
    def freedom(self) -> tuple[int, ...]:
        return (self.order, -self.shared, -self.isotropic, self.volume, self.shape, self.orientation)

    def singular_with(self, occasions: int, outcomes: int) -> float:
        """The most subjects on whom a class's own covariance can be singular."""
        free_axes = self.shape == VARIABLE and self.orientation != IDENTITY
        return max(outcomes / occasions * free_axes, (self.order + 1) / outcomes * (not self.shared), 1)

    def n_params(self, n_classes: int, occasions: int, outcomes: int) -> int:
        copies = {IDENTITY: 0, EQUAL: 1, VARIABLE: n_classes}
        omega = copies[self.volume] + copies[self.shape] * (outcomes - 1)
        omega += copies[self.orientation] * outcomes * (outcomes - 1) // 2
        bands = self.order * occasions - self.order * (self.order + 1) // 2
        phi = (1 if self.shared else n_classes) * (bands + (1 if self.isotropic else occasions))
        # Scale moves freely between Phi and Omega.
        return phi + omega - (n_classes if not self.shared and self.volume == VARIABLE else 1)


@cache
def canonical(form: Form, one_class: bool, one_occasion: bool, one_outcome: bool) -> Form:
    """The same for all forms that allow the same distributions."""
    order, shared, isotropic, volume, shape, orientation = form
    isotropic = int(isotropic or one_occasion)
    if not shared:
        volume, shared = VARIABLE, int(order == 0 and isotropic)
    if one_outcome:
        shape = orientation = IDENTITY
    if one_class:
        shared, (volume, shape, orientation) = 1, (min(code, EQUAL) for code in (volume, shape, orientation))
    return Form(order, shared, isotropic, volume, shape, orientation)


def chosen(given: Choice | Iterable[Choice], known: Iterable[Choice], option: str) -> tuple[Choice, ...]:
    """One value or several, checked, in the order of `known`."""
    values = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    known = list(known)
    if not values or any(value not in known for value in values):
        choices = ", ".join(map(str, known))
        raise InputError(
            f"`{option}` cannot be {given!r}. Give one of {choices}, or a list of them to search."
        )
    return tuple(value for value in known if value in values)
