"""Clock helpers. A test can control time through the event loop."""

import asyncio
import math

from auditor.units import MINUTE


def get_loop_time() -> float:
    return asyncio.get_running_loop().time()


def get_age_seconds(timestamp: float, now: float) -> float:
    """Return `now - timestamp`, or infinity if `timestamp` is over a minute ahead (a wrong clock)."""
    return math.inf if timestamp > now + MINUTE else max(0, now - timestamp)
