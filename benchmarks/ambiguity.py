"""How good and how fast the rules for declared ambiguity sets are.

python benchmarks/ambiguity.py [--part NAME]... [--replications 2] [--rows 2000]

The judge is Clarabel (pip install clarabel), on conic programs written here.
"""

import math
import time
import warnings
from itertools import pairwise

import clarabel
import click
import numpy as np
import pandas as pd
from scipy import sparse

from dritr_models import DRITR, KL, CalibratedDRITR, DritrWarning, Groups, Means
from dritr_models.studies.designs import mean_shift

SITE_SHARES = (0.35, 0.3, 0.25, 0.1)


def conic_worst_case(gains, *, c=math.inf, kl=None, equal=None, at_most=None):
    """The density ratio w with the least mean gain. `equal` and `at_most` are (matrix, bound)."""
    n, blocks = len(gains), []
    eye = sparse.identity(n, format="csr")

    def add(cone, on_ratio, bound, on_entropy=None):
        on_ratio = sparse.csr_array(on_ratio)
        rest = sparse.csr_array(on_ratio.shape) if on_entropy is None else on_entropy
        blocks.append((cone, sparse.hstack([on_ratio, rest]) if kl else on_ratio, bound))

    add([clarabel.ZeroConeT(1)], np.ones((1, n)) / n, [1.0])
    add([clarabel.NonnegativeConeT(n)], -eye, np.zeros(n))
    for limits, cone in ((equal, clarabel.ZeroConeT), (at_most, clarabel.NonnegativeConeT)):
        if limits:
            add([cone(len(limits[1]))], *limits)
    if math.isfinite(c):
        scaled = sparse.vstack([sparse.csr_array((1, n)), eye / math.sqrt(n)])
        add([clarabel.SecondOrderConeT(n + 1)], scaled, np.r_[c, np.zeros(n)])
    if kl:  # w log w <= t is (-t, w, 1) in the exponential cone
        add([clarabel.NonnegativeConeT(1)], np.zeros((1, n)), [kl], np.ones((1, n)) / n)
        on_ratio, on_entropy = sparse.kron(eye, [[0], [-1], [0]]), sparse.kron(eye, [[1], [0], [0]])
        add([clarabel.ExponentialConeT()] * n, on_ratio, np.tile([0, 0, 1.0], n), on_entropy)
    cones, matrices, bounds = zip(*blocks, strict=True)
    cost, settings = np.r_[gains, np.zeros(n if kl else 0)], clarabel.DefaultSettings()
    settings.verbose = False
    answer = clarabel.DefaultSolver(
        sparse.csc_matrix((len(cost), len(cost))),
        cost,
        sparse.csc_matrix(sparse.vstack(matrices)),
        np.concatenate(bounds),
        [cone for some in cones for cone in some],
        settings,
    ).solve()
    return np.array(answer.x[:n])


def best_line(x, effect, judge, floor):
    """The best worst case over 720 directions and every threshold, to a thousandth.

    Each worst population bounds every line's worst case, so few lines need a solve.
    """
    angles = np.linspace(0, 2 * math.pi, 720, endpoint=False)
    order = np.argsort(np.c_[np.cos(angles), np.sin(angles)] @ x.T, axis=1)
    bounds, best = np.full((len(angles), len(x) + 1), np.inf), floor
    while bounds.max() > best + 1e-3 * abs(best):
        direction, untreated = np.unravel_index(bounds.argmax(), bounds.shape)
        gains = effect.copy()
        gains[order[direction, :untreated]] *= -1
        ratio = judge(gains)
        best, parts = max(best, ratio @ gains / len(x)), ratio * effect / len(x)
        below = np.c_[np.zeros(len(angles)), parts[order].cumsum(axis=1)]
        bounds = np.minimum(bounds, parts.sum() - 2 * below)
    return best


def mean_of(model, name):
    return sum(model.share[i] * model.ratio[i] * model.x[i, name] for i in model.rows)


def moved(model):
    model.side_constraints.add(mean_of(model, "x1") >= 0.5)
    model.side_constraints.add(mean_of(model, "x2") <= 0)


def rising(model):
    ordered = sorted(model.rows, key=lambda i: model.x[i, "x1"])
    for before, after in pairwise(ordered):
        model.side_constraints.add(model.ratio[before] <= model.ratio[after])


def ball(model):
    moment = sum(model.share[i] * model.ratio[i] ** 2 for i in model.rows)
    model.side_constraints.add(moment <= 1.2**2)


def two_covariates(seed, n):
    """A curved effect that no line follows, and a small site where it is turned."""
    rng = np.random.default_rng([1, seed])
    x, site = rng.normal(size=(n, 2)), rng.choice(4, n, p=SITE_SHARES)
    effect = x[:, 1] + 0.6 * x[:, 0] - 0.4 * (x[:, 0] ** 2 - 1) - 1.5 * (site == 3) * x[:, 0]
    return pd.DataFrame(x, columns=["x1", "x2"]), site, effect


def scan(replications, n):
    rows = []
    for seed in range(replications):
        X, site, effect = two_covariates(seed, n)
        x, eye = X.to_numpy(), sparse.identity(n, format="csr")
        by_site, by_x1 = np.argsort(site, kind="stable"), np.argsort(x[:, 0])
        same = (eye[by_site[1:]] - eye[by_site[:-1]])[np.diff(site[by_site]) == 0]
        steps = eye[by_x1[:-1]] - eye[by_x1[1:]]
        means = {
            "equal": (x.T[1:] / n, [0.3]),
            "at_most": (np.outer([1, -1], x[:, 0]) / n, [0.8, -0.5]),
        }
        cases = {
            "Groups": (Groups("site"), "auto", {"equal": (same, np.zeros(same.shape[0]))}),
            "Means": (Means({"x1": (0.5, 0.8), "x2": 0.3}), "auto", means),
            "KL": (KL(0.1), "auto", {"kl": 0.1}),
            "two means by hand": (moved, "auto", {"at_most": ((x * [-1, 1]).T / n, [-0.5, 0])}),
            "a rising ratio by hand": (rising, 1.5, {"at_most": (steps, np.zeros(n - 1))}),
            "the ball by hand": (ball, math.inf, {"c": 1.2}),
        }
        for name, (part, c, limits) in cases.items():
            table = X.assign(site=site) if name == "Groups" else X
            fit = DRITR(c, ambiguity=[part]).fit(table, effect=effect)

            def judge(gains, limits={"c": fit.c_} | limits):
                return conic_worst_case(gains, **limits)

            def worst(fitted, judge=judge, X=X, effect=effect):
                gains = np.where(fitted.decision_function(X) > 0, effect, -effect)
                return judge(gains) @ gains / len(X)

            reached = worst(fit)
            best = best_line(x, effect, judge, reached)
            standard = worst(DRITR(c=1).fit(X, effect=effect))
            rows.append((name, reached / best, standard / best))
        paper = worst(DRITR(c=1.2).fit(X, effect=effect))
        rows.append(("the ball by hand, over the paper's rule", reached / paper, np.nan))
    table = pd.DataFrame(rows, columns=["set", "share of the best", "standard ITR"])
    print(table.groupby("set", sort=False).agg(["min", "mean"]).round(3).to_string())


def site_effect(x, site):
    return np.where(site == 3, 0.5 * x[:, 0] - 1.5 * x[:, 1], x[:, 0] + 0.5 * x[:, 1])


def sites(replications):
    """The small site's patients respond the other way to x2, and are fewer."""
    fresh, rows = np.random.default_rng(0).normal(size=(50_000, 5)), []
    for seed in range(4 * replications):
        rng, n = np.random.default_rng([2, seed]), 2000
        x, site = rng.normal(size=(n, 5)), rng.choice(4, n, p=SITE_SHARES)
        arm = rng.integers(0, 2, n)
        y = x.mean(axis=1) + (arm - 0.5) * site_effect(x, site) + rng.normal(size=n)
        X, trial = pd.DataFrame(x).add_prefix("x"), {"treatment": arm, "propensity": 0.5}
        robust = DRITR(ambiguity=[Groups("site")], risk="regret")
        fits = [DRITR(c=1).fit(X, y, **trial), robust.fit(X.assign(site=site), y, **trial)]
        effects = np.array([site_effect(fresh, s) for s in range(4)])
        wrong = [(fit.decision_function(fresh) > 0) != (effects > 0) for fit in fits]
        rows.append([(abs(effects) * x).mean(axis=1).max() for x in wrong])
    standard, robust = np.mean(rows, axis=0)
    print(f"Regret at the worst site: standard {standard:.3f}, Groups {robust:.3f}")


def target(replications):
    fresh, rows = mean_shift(50_000, (1, 1), seed=0), []
    for seed in range(2 * replications):
        rng = np.random.default_rng([3, seed])
        source, sample = mean_shift(1000, seed=rng), mean_shift(50, (1, 1), seed=rng)
        trial = {"treatment": source.treatment, "propensity": 0.5}
        table = Means(sample.X[["x1", "x2"]].mean().to_dict())
        fits = {
            "standard": DRITR(c=1).fit(source.X, source.y, **trial),
            "Means": DRITR(ambiguity=[table]).fit(source.X, source.y, **trial),
            "calibrated": CalibratedDRITR().fit(source.X, source.y, target=sample.X, **trial),
        }
        rows.append({name: fresh.value(x.decision_function(fresh.X)) for name, x in fits.items()})
    values = pd.DataFrame(rows).mean()
    gains = values - values["standard"]
    print(f"Value in the target: {values.round(2).to_dict()}")
    print(f"Means recovers {gains['Means'] / gains['calibrated']:.0%} of calibration's gain")


def speed(replications):
    for n, repeats in ((1000, replications), (100_000, 1)):
        trial, seconds = mean_shift(n, seed=0), {}
        site = np.random.default_rng(0).choice(4, n, p=SITE_SHARES)
        cases = {
            "default": (DRITR(), trial.X),
            "Groups": (DRITR(ambiguity=[Groups("site")], risk="regret"), trial.X.assign(site=site)),
            "Means": (DRITR(ambiguity=[Means({"x1": (0.4, 0.6), "x2": 0.5})]), trial.X),
            "KL": (DRITR(ambiguity=[KL(0.1)]), trial.X),
        }
        for name, (estimator, X) in list(cases.items()) * repeats:
            began = time.process_time()
            estimator.fit(X, trial.y, treatment=trial.treatment, propensity=0.5)
            seconds[name] = min(time.process_time() - began, seconds.get(name, math.inf))
        times = (f"{k} {x:.2f} s ({x / seconds['default']:.1f})" for k, x in seconds.items())
        print(f"{n:,} rows: {', '.join(times)}")


PARTS = {"scan": scan, "sites": sites, "target": target, "speed": speed}


@click.command()
@click.option("--part", "parts", multiple=True, type=click.Choice(list(PARTS)))
@click.option("--replications", default=2)
@click.option("--rows", default=2000, help="The size of the scan's problems.")
def main(parts, replications, rows):
    warnings.simplefilter("ignore", DritrWarning)
    for name in parts or PARTS:
        PARTS[name](replications, *([rows] if name == "scan" else []))


if __name__ == "__main__":
    main()
