"""Under an epsilon: tables of one or a few columns, fitted through the noise."""
