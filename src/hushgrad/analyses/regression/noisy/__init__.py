"""With an epsilon: the root of a bounded score, with intervals that allow for the noise."""
