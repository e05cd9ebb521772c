"""The linear model under an epsilon."""
