"""Federated gradient descent: FedAvg, and DP-SGD."""
