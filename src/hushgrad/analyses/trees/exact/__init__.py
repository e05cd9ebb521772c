"""Without an epsilon: gradient boosting on summed histograms."""
