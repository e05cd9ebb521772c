"""Without an epsilon: the maximum of the pooled likelihood, from the sites' exact sums."""
