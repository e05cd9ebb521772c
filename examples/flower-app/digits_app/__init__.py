"""A PyTorch Flower app. The statements that belong to hushgrad are marked."""
