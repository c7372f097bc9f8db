"""From the user's tables to a `Trial`: encoding, arms, outcome and folds."""
