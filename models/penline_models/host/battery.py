"""Resolves the `look_ahead` setting, whose value "auto" disables look-ahead on battery power."""

import functools
import time

import psutil

from penline_models.api import LookAheadMode

_CACHE_TTL_SECONDS = 30


def is_look_ahead_enabled(mode: LookAheadMode) -> bool:
    if mode == "auto":
        return not _is_on_battery(time.monotonic() // _CACHE_TTL_SECONDS)
    return mode == "always"


@functools.lru_cache(1)
def _is_on_battery(time_bucket: float) -> bool:
    """Query the battery sensor. `time_bucket` is only a cache key, which expires the result."""
    try:
        battery = psutil.sensors_battery()
    except OSError:  # A container may have no /sys/class/power_supply.
        return False
    return battery is not None and battery.power_plugged is False
