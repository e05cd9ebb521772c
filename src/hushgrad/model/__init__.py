"""From users' arrays and tensor files to flat values, and back."""
