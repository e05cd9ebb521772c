"""A `NumPyClient`'s tensors have places in a list, where a PyTorch module's have names."""

from typing import Any

from flwr.app import ArrayRecord


def names_in_record(module: Any, arrays: ArrayRecord) -> dict[str, str]:
    """The record's name for each of the module's tensors that it lists. Their shapes must agree, in order."""
    parameters = dict(module.named_parameters())
    trained = {name: tensor for name, tensor in parameters.items() if tensor.requires_grad}
    shapes = [tuple(array.shape) for array in arrays.values()]
    for tensors in (module.state_dict(), parameters, trained):
        if [getattr(tensor, "shape", None) for tensor in tensors.values()] == shapes:
            return dict(zip(tensors, arrays, strict=True))
    raise ValueError(
        f"the {len(arrays)} arrays are not, in number, order and shape, the module's state_dict(), its "
        "parameters() or those of them that are trained"
    )
