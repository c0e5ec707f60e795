"""What is known of an MRI acquisition, from options and from BIDS sidecars."""

import math
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from ..errors import Refusal
from ..formats.sidecar import read_sidecar, sidecars_of
from ..options import choice, number, numbers
from .field_units import FIELD_UNITS, PROTON_MHZ_PER_TESLA, units_per_ppm

_LONGEST_ECHO_S, _NOMINAL = 0.2, 0.08
_SPELLINGS = {"radian": "rad", "radians": "rad", "hertz": "Hz", "arbitrary": None}


@dataclass(frozen=True)
class Acquisition:
    """Each is None when unknown. `b0_direction` is along the file's own voxel axes."""

    field_unit: str | None = None
    field_strength: float | None = None
    echo_times: tuple[float, ...] | None = None
    b0_direction: tuple[float, ...] | None = None

    @classmethod
    def checked(
        cls, field_unit: Any = None, field_strength: Any = None, echo_times: Any = None, b0_direction: Any = None
    ) -> "Acquisition":
        field_unit = _SPELLINGS.get(str(field_unit).lower(), field_unit)
        if field_unit is not None:
            field_unit = choice("field_unit", field_unit, FIELD_UNITS)
        if field_strength is not None:
            field_strength = number("field_strength", field_strength, 0.01, 25)
        if echo_times is not None:
            echo_times = tuple(numbers("echo_times", echo_times))
            if not 0 < min(echo_times) <= max(echo_times) <= _LONGEST_ECHO_S:
                raise Refusal(f"The echo times {list(echo_times)} cannot be seconds; they may be ms. Give seconds.")
        if b0_direction is not None:
            vector = numbers("b0_direction", b0_direction)
            if len(vector) != 3 or not any(vector):
                raise Refusal(f"--b0_direction is {b0_direction!r}; give three numbers along the voxel axes, as 0,0,1.")
            b0_direction = tuple(part / math.hypot(*vector) for part in vector)
        return cls(field_unit, field_strength, echo_times, b0_direction)

    def completed_by_sidecar(self, image: str | Path) -> "Acquisition":
        """Fill in what no option gave from the sidecar of `image`."""
        sidecar = read_sidecar(image)
        stated = (
            sidecar.get("units", sidecar.get("unit")),
            sidecar.get("magneticfieldstrength"),
            sidecar.get("echotime"),
            sidecar.get("b0_dir", sidecar.get("b0_direction")),
        )
        given = (getattr(self, field.name) for field in fields(self))
        try:
            known = self.checked(
                *(theirs if ours is None else ours for ours, theirs in zip(given, stated, strict=True))
            )
        except Refusal as refusal:
            raise Refusal(f"{sidecars_of(image)[-1]}: {refusal} An option overrides the sidecar.") from None
        return known.tuned_to(sidecar.get("imagingfrequency"))

    def tuned_to(self, frequency_mhz: object) -> "Acquisition":
        """A magnet's stated strength is nominal, and Siemens's 3 T is 2.89. Its frequency tells the true one."""
        if not isinstance(frequency_mhz, int | float):
            return self
        strength_t = frequency_mhz / PROTON_MHZ_PER_TESLA
        agrees = abs(strength_t / self.field_strength - 1) < _NOMINAL if self.field_strength else 0.01 < strength_t < 25
        return replace(self, field_strength=strength_t) if agrees else self

    def units_per_ppm(self, image: str | Path) -> float:
        unit = self.field_unit or "ppm"
        if unit not in ("ppm", "ppb") and self.field_strength is None:
            raise Refusal(f"{image} is in {unit}, and the field strength is unknown. Give --field_strength in tesla.")
        echo_times = self.echo_times or ()
        if unit == "rad" and len(echo_times) != 1:
            raise Refusal(
                f"{image} is one phase image in rad, with {len(echo_times)} echo times. "
                "Give the one at which it was taken as --echo_times, in seconds."
            )
        return units_per_ppm(unit, self.field_strength or math.nan, *echo_times[:1])
