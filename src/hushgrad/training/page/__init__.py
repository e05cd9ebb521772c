"""The HTML page that describes a training run."""
