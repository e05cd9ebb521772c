"""Logistic, linear, Poisson and Cox regression over all sites, with confidence intervals."""
