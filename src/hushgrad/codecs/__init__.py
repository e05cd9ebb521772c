"""The registry of methods, and a folder for each family with its kernels."""
