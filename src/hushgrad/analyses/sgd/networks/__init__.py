"""The models that gradient descent trains: in NumPy where they are dense, and otherwise in PyTorch."""
