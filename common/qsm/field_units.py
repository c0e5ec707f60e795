"""The units in which a tissue field comes."""

import math

PROTON_MHZ_PER_TESLA = 42.577478
FIELD_UNITS = ("ppm", "Hz", "rad", "rad/s", "ppb")


def units_per_ppm(unit: str, field_strength_t: float = math.nan, echo_time_s: float = math.nan) -> float:
    """How many of `unit` make one ppm. NaN if that takes a field strength or an echo time that was not given."""
    hz = PROTON_MHZ_PER_TESLA * field_strength_t
    return {"ppm": 1.0, "ppb": 1e3, "Hz": hz, "rad/s": math.tau * hz, "rad": math.tau * hz * echo_time_s}[unit]
