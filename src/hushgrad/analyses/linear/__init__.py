"""A prediction's linear model, fitted in a few rounds from the sums of its score and its curvature."""
