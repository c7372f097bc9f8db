"""The radii of known shifts, against numerical integration of the density ratio."""

import math

import numpy as np
import pytest
from scipy import integrate, stats

from dritr_models import InputError
from dritr_models.core import radii

POWERS = [1.25, 2.0, 3.0]


def integrated(log_source, log_target, k, low=-60, high=60):
    def integrand(x):
        return math.exp(k * log_target(x) - (k - 1) * log_source(x))

    return integrate.quad(integrand, low, high, points=[0.1, 1, 4], limit=200)[0] ** (1 / k)


def log_normal(mean=0.0, sd=1.0):
    return lambda x: -(((x - mean) / sd) ** 2) / 2 - math.log(sd * math.sqrt(2 * math.pi))


def log_mixture(weight, separation):
    first, second = log_normal(separation), log_normal()
    return lambda x: np.logaddexp(math.log(weight) + first(x), math.log1p(-weight) + second(x))


@pytest.mark.parametrize("k", POWERS)
def test_normal_radii_match_integration(k):
    for distance in (0.3, -1.0, 2.0):
        expected = integrated(log_normal(), log_normal(distance), k)
        assert radii.normal_mean_radius(distance, k) == pytest.approx(expected)
    for sd in (0.3, 0.9, 1.15):
        expected = integrated(log_normal(), log_normal(sd=sd), k)
        assert radii.normal_scale_radius(sd, k) == pytest.approx(expected)
        assert radii.normal_scale_radius(sd, k, dimension=3) == pytest.approx(expected**3)


@pytest.mark.parametrize("k", POWERS)
@pytest.mark.parametrize("separation", [0.5, math.sqrt(2), 6.0])
def test_mixture_radius_matches_integration_and_stays_under_the_bernoulli(k, separation):
    for p, q in [(0.75, 0.1), (0.05, 0.6)]:
        radius = radii.mixture_radius(p, q, k, separation)
        assert radius == pytest.approx(
            integrated(log_mixture(p, separation), log_mixture(q, separation), k)
        )
        assert radius < radii.bernoulli_radius(p, q, k)


@pytest.mark.parametrize("k", POWERS)
def test_exponential_families_match_integration_and_summation(k):
    expected = integrated(lambda x: -x, lambda x: math.log(0.8) - 0.8 * x, k, 0, 200)
    waiting = radii.exponential_family_radius(lambda t: -math.log(-t), -1, -0.8, k)
    assert waiting == pytest.approx(expected)
    counts = np.arange(150)
    terms = k * stats.poisson.logpmf(counts, 3) - (k - 1) * stats.poisson.logpmf(counts, 2)
    poisson = radii.exponential_family_radius(np.exp, math.log(2), math.log(3), k)
    assert poisson == pytest.approx(np.exp(terms).sum() ** (1 / k))
    normal = radii.exponential_family_radius(lambda t: t @ t / 2, [1, 0], [1.6, 0.8], k)
    assert normal == pytest.approx(integrated(log_normal(), log_normal(1.0), k))


def test_bernoulli_radius_by_hand():
    assert radii.bernoulli_radius(0.2, 0.5) == pytest.approx(1.25)  # 0.25/0.2 + 0.25/0.8 = 1.25**2
    assert radii.bernoulli_radius(0.25, 1.0) == pytest.approx(2.0)
    assert radii.bernoulli_radius(0.2, 0.5, math.inf) == pytest.approx(2.5)
    assert radii.bernoulli_range(0.4, 1.5, math.inf) == pytest.approx((0.1, 0.6))
    assert radii.bernoulli_range(0.5, 3.0) == (0.0, 1.0)


def test_shifts_that_no_radius_covers():
    assert radii.normal_mean_radius(0.1, math.inf) == math.inf
    assert radii.normal_scale_radius(1.5) == math.inf
    assert radii.normal_scale_radius(1.01, math.inf) == math.inf
    assert radii.normal_scale_radius(0.5, math.inf) == pytest.approx(2.0)
    assert radii.exponential_family_radius(lambda t: -math.log(-t), -1, -0.4) == math.inf


@pytest.mark.parametrize("k", POWERS)
def test_each_range_ends_where_its_radius_is_c(k):
    c = 1.05
    assert radii.normal_mean_radius(radii.normal_mean_range(c, k), k) == pytest.approx(c)
    for radius, (low, high), centre in [
        (lambda q: radii.bernoulli_radius(0.4, q, k), radii.bernoulli_range(0.4, c, k), 0.4),
        (lambda s: radii.normal_scale_radius(s, k, 2), radii.normal_scale_range(c, k, 2), 1),
        (lambda q: radii.mixture_radius(0.5, q, k, 3), radii.mixture_range(0.5, c, k, 3), 0.5),
        (
            lambda t: radii.exponential_family_radius(np.exp, 1, 1 + t, k),
            radii.exponential_family_range(np.exp, 1, c, k),
            0,
        ),
    ]:
        assert low < centre < high
        assert [radius(low), radius(high)] == pytest.approx([c, c])


def test_a_radius_of_one_covers_nothing():
    assert radii.bernoulli_range(0.3, 1) == (0.3, 0.3)
    assert radii.normal_scale_range(1) == (1, 1)
    assert "no shift" in radii.describe_radius(1)


def test_description_states_the_shifts():
    assert "1.00 SD" in radii.describe_radius(math.exp(0.5))
    assert "to 50%" in radii.describe_radius(1.25)
    assert "3 times as common" in radii.describe_radius(3, math.inf)


@pytest.mark.parametrize(
    "call",
    [
        lambda: radii.bernoulli_radius(0, 0.5),
        lambda: radii.bernoulli_range(0.5, 0.9),
        lambda: radii.normal_mean_radius(1, k=1),
        lambda: radii.normal_scale_radius(-1),
        lambda: radii.exponential_family_radius(math.log, -1, 1),
    ],
)
def test_bad_arguments_are_refused(call):
    with pytest.raises(InputError):
        call()
