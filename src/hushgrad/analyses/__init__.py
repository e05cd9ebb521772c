"""What a study can compute. Each analysis is a list of secure sums, and what it makes of them."""
