"""A second device, on a machine that has none.

Tensors that are sent to it stay in the host's memory, with a mark on their storage. They say
that they are on the card, and are refused wherever PyTorch would refuse a card's tensor.
"""

import torch
from torch._C import _functorch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

CARD, HOST = torch.device("cuda", 0), torch.device("cpu")
_CROSSING = {"copy_", "to", "new_tensor", "expand_as", "view_as", "__set__"}
_UNTOUCHED = {"_parse_to", "device", "_has_compatible_shallow_copy_type"}


def _storage(tensor):
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


def is_on_card(tensor):
    return hasattr(_storage(tensor), "on_card")


def tensors_in(values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def _refuse_mixtures(name, arguments, tensors):
    if name in ("__getitem__", "__setitem__"):
        indices = tensors_in(arguments[1])
        if is_on_card(arguments[0]):  # the host may index a card, and fill a slice of it
            tensors = [arguments[0], *tensors_in(arguments[2:])] if indices else []
        elif not indices:
            return
    on_card = any(map(is_on_card, tensors))
    if on_card and name in ("numpy", "__array__"):
        raise TypeError("a tensor on the card cannot become a NumPy array")
    if on_card and name not in _CROSSING and any(t.ndim and not is_on_card(t) for t in tensors):
        raise RuntimeError(f"{name} got tensors on both the host and the card")


def _named_device(name, arguments, options, card):
    if name == "cpu":
        return HOST
    for value in (options.get("device"), *(arguments[1:] if name == "to" else ())):
        if isinstance(value, torch.Tensor):
            return card if is_on_card(value) else HOST
        if isinstance(value, str | torch.device):
            return torch.device(value)
    return None


def _for_the_host(value):
    return HOST if isinstance(value, torch.device) and value.type in ("cuda", "mps") else value


class PretendGpu(TorchFunctionMode):
    def __init__(self, card=CARD):
        super().__init__()
        self.card = card

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = function.__name__, options or {}
        if name == "__get__" and function.__self__.__name__ in ("device", "is_cpu"):
            device = self.card if is_on_card(arguments[0]) else HOST
            return device if function.__self__.__name__ == "device" else device == HOST
        if name == "pin_memory":
            return arguments[0]
        if name in _UNTOUCHED:
            return function(*arguments, **options)
        tensors = tensors_in((arguments, options))
        _refuse_mixtures(name, arguments, tensors)
        device = _named_device(name, arguments, options, self.card)
        sources = tensors[:1] if name.startswith("new_") else tensors
        to_card = device.type == self.card.type if device else any(map(is_on_card, sources))
        if device:
            arguments, options = tree_map(_for_the_host, (arguments, options))
        result = function(*arguments, **options)
        if device and tensors and result is tensors[0] and is_on_card(result) != to_card:
            result = result.clone()
        given = {id(storage): storage for storage in map(_storage, tensors)}
        for storage in map(_storage, tensors_in(result) if to_card else ()):
            if id(storage) not in given:
                storage.on_card = True
        return result
