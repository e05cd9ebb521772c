"""Columns' centres, scales and shares of categories, from sums over people."""
