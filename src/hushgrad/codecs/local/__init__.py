"""Local differential privacy: `Private` and `SqSGD`, with their kernels."""
