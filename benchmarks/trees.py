"""PolicyTree against policytree, fastpolicytree and pystreed: seconds and rewards, on one thread.

    python benchmarks/trees.py [--rscript PATH] [--quick]

R must find the packages policytree and fastpolicytree, and pystreed comes from PyPI. A peer that is
missing is left out. Times are CPU seconds. Ours are for the public `fit`, after one fit has loaded
the compiled search; the peers' are for their search alone.
"""

import argparse
import subprocess
import tempfile
import time
import warnings
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from dritr_models import PolicyTree

CASES = (  # depth, rows, arms, whether the covariates are binary, and the peers that finish in time
    (2, 1_000, 2, False, ("policytree", "fastpolicytree")),
    (2, 5_000, 2, False, ("policytree", "fastpolicytree")),
    (2, 10_000, 2, False, ("fastpolicytree",)),
    (2, 10_000, 3, False, ("fastpolicytree",)),
    (3, 500, 2, False, ("fastpolicytree",)),
    (3, 1_000, 2, False, ("fastpolicytree",)),
    (3, 10_000, 2, True, ("fastpolicytree", "pystreed")),
)
R_SCRIPT = """
a <- commandArgs(TRUE)
X <- as.matrix(read.csv(a[3], header = FALSE)); G <- as.matrix(read.csv(a[4], header = FALSE))
suppressMessages(loadNamespace("policytree"))
search <- if (a[1] == "policytree") policytree::policy_tree else fastpolicytree::fastpolicytree
used <- system.time(tree <- search(X, G, depth = as.integer(a[2])))
cat("\\n", used[[1]] + used[[2]], predict(tree, X) - 1)
"""


def draw(rows, arms, is_binary):
    """Rewards are a signal of SD 1 plus noise of SD 3."""
    rng = np.random.default_rng(0)
    X = rng.choice([0.0, 1.0], (rows, 30)) if is_binary else rng.normal(size=(rows, 10)).round(6)
    Z, rewards = (X - X.mean(axis=0)) / X.std(axis=0), 3 * rng.normal(size=(rows, arms))
    for arm in range(1, arms):
        rewards[:, arm] += (Z[:, arm] + Z[:, 0] * Z[:, arm + 1]) / np.sqrt(2)
    return X, rewards


def timed(fit, repeats=3):
    """The least CPU time of some runs, and the fitted estimator."""
    times = []
    for _ in range(repeats):
        began = time.process_time()
        fitted = fit()
        times.append(time.process_time() - began)
    return min(times), fitted


def ours(X, rewards, depth, repeats=3, **options):
    return timed(partial(PolicyTree(depth, 1, **options).fit, X, rewards=rewards), repeats)


def in_r(package, rscript, X, rewards, depth):
    with tempfile.TemporaryDirectory() as folder:
        script, *tables = (Path(folder, name) for name in ("peer.R", "X.csv", "rewards.csv"))
        script.write_text(R_SCRIPT)
        for path, table in zip(tables, (X, rewards), strict=True):
            np.savetxt(path, table, delimiter=",")
        command = [rscript, script, package, str(depth), *tables]
        try:
            reply = subprocess.run(command, capture_output=True, text=True, check=True)
        except (OSError, subprocess.CalledProcessError):
            return None
    seconds, *arms = reply.stdout.splitlines()[-1].split()
    return float(seconds), np.array(arms, dtype=int)


def pystreed(X, rewards, depth):
    if find_spec("pystreed") is None:
        return None
    from pystreed import STreeDInstanceCostSensitiveClassifier

    costs, X = rewards.max(axis=1, keepdims=True) - rewards, X.astype(int)
    peer = STreeDInstanceCostSensitiveClassifier(max_depth=depth)
    seconds = timed(partial(peer.fit, X, costs))[0]
    return seconds, peer.predict(X)


def compare(cases, rscript):
    print("| Depth, rows, arms | Ours | Status | Peer | Its seconds | Times ours | Our lead |")
    print("|---|---|---|---|---|---|---|")
    for depth, rows, arms, is_binary, peers in cases:
        X, rewards = draw(rows, arms, is_binary)
        seconds, tree = ours(X, rewards, depth)
        case = f"{depth}, {rows:,}{' (30 binary)' if is_binary else ''}, {arms}"
        for peer in peers:
            run = pystreed if peer == "pystreed" else partial(in_r, peer, rscript)
            cells = "missing | |"
            if (result := run(X, rewards, depth)) is not None:
                own, other = (rewards[np.arange(rows), x] for x in (tree.predict(X), result[1]))
                cells = f"{result[0]:.3g} | {result[0] / seconds:.1f} | {(own - other).mean():.2g}"
            print(f"| {case} | {seconds:.3g} | {tree.solution_.status} | {peer} | {cells} |")


def robust_and_large():
    X, rewards = draw(1_000, 2, False)
    plain = ours(X, rewards, 2)[0]
    for c in (1.2, 2.0):
        seconds, tree = ours(X, rewards, 2, c=c)
        print(f"c = {c}: {seconds / plain:.1f} times a plain tree, {tree.solution_.status}")
    seconds, tree = ours(*draw(1_000_000, 2, False), 2, repeats=1)
    print(f"A million rows: {seconds:.1f} s, {tree.solution_.status}, gap {tree.solution_.gap:.2g}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rscript", default="Rscript")
    parser.add_argument("--quick", action="store_true", help="only the smallest cases")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        ours(*draw(200, 2, False), 3, repeats=1)
        compare((CASES[0], CASES[-1]) if arguments.quick else CASES, arguments.rscript)
        if not arguments.quick:
            robust_and_large()
