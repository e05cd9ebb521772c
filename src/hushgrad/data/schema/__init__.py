"""What is said openly about a table's columns, and how that is drafted from a sample."""
