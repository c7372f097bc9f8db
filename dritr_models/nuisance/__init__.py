"""From a `Trial` to its `Rewards`: propensity, outcome, effect and shift models."""
