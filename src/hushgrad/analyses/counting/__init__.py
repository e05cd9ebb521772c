"""What the baseline table and survival curves share: histograms, and what may be said of their counts."""
