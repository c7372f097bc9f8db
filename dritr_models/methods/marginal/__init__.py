"""The rule with the best marginal quantile (Wang, Zhou, Song and Sherwood 2018)."""
