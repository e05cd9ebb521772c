"""A model that predicts a class, a number or a time to an event."""
