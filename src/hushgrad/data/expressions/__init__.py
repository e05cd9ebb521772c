"""SQL expressions of one row. They come from other parties, so only what is listed here is allowed."""
