"""Confidence intervals for counts and proportions."""

from math import sqrt
from statistics import NormalDist
from typing import NamedTuple

Z_SCORE_99 = 2.58  # standard deviations; opening a finding needs 99% confidence
Z_SCORE_95_ONE_SIDED = 1.64  # ruling one out needs 95%, one-sided


class ConfidenceInterval(NamedTuple):
    value: float
    low: float
    high: float

    @classmethod
    def from_exact_value(cls, value: float) -> "ConfidenceInterval":
        return cls(value, value, value)

    def scale_by(self, factor: float) -> "ConfidenceInterval":
        return ConfidenceInterval(self.value * factor, self.low * factor, self.high * factor)


def get_bonferroni_z_score(candidates: float) -> float:
    """Return `Z_SCORE_99` with the Bonferroni correction for the largest of `candidates` counts."""
    return max(Z_SCORE_99, -NormalDist().inv_cdf(NormalDist().cdf(-Z_SCORE_99) / max(1, candidates)))


def estimate_proportion(hits: float, trials: float, z: float = Z_SCORE_99) -> ConfidenceInterval:
    """Return the Wilson score interval, which remains accurate when `hits` is small."""
    if not trials:
        return ConfidenceInterval(0, 0, 1)
    middle = (hits + z * z / 2) / (trials + z * z)
    half_width = z * sqrt(hits * (trials - hits) / trials + z * z / 4) / (trials + z * z)
    return ConfidenceInterval(hits / trials, max(0, middle - half_width), min(1, middle + half_width))


def estimate_poisson_mean(hits: float, z: float = Z_SCORE_99) -> ConfidenceInterval:
    """Return the score interval for the mean of a Poisson count of `hits`."""
    half_width = z * sqrt(hits + z * z / 4)
    return ConfidenceInterval(hits, max(0, hits + z * z / 2 - half_width), hits + z * z / 2 + half_width)
