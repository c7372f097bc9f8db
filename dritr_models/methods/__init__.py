"""Each method on one trial: from its rewards to a problem, and on to a fitted rule."""
