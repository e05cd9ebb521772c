"""From users' tables and images to features."""
