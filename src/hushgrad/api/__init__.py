"""What `import hushgrad as hg` offers for tables. The commands call the same functions."""
