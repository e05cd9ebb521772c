"""A PyTorch Flower app. Only two statements in it, both marked, belong to hushgrad."""
