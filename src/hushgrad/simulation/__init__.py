"""Federated training on one machine, with every update sent as bytes."""
