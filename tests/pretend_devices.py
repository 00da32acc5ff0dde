"""Pretend devices, which raise wherever CUDA would for tensors that lie apart. Every tensor is really on the CPU.

They are `cpu:1` and `cpu:2`. They show nothing about kernels, precision or memory.
"""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

HOST, FIRST, SECOND = torch.device("cpu"), torch.device("cpu", 1), torch.device("cpu", 2)
# These take tensors of several devices, and give a result on that of the first.
CROSSING = {"copy_", "expand_as", "view_as", "reshape_as", "backward", "__set__", "__deepcopy__"}
CROSSING |= {"_has_compatible_shallow_copy_type"}
INDEXING = {"__getitem__", "__setitem__", "index_put_"}


class DeviceError(Exception):
    pass


def place_of(tensor):
    return getattr(tensor.untyped_storage(), "pretend", HOST)


def put(tensor, device):
    if torch.is_tensor(tensor):
        tensor.untyped_storage().pretend = device
    return tensor


def tensors_in(values):
    return [value for value in tree_leaves(values) if torch.is_tensor(value)]


class PretendDevices(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if name == "__get__":
            return self.attribute(func, args[0])
        if name in ("to", "cpu"):
            return self.moved(func, args, kwargs)
        if name == "numpy" and place_of(args[0]) != HOST:
            raise DeviceError("numpy() of a tensor that is on a device")
        if name == "grad" or name.startswith(("_foreach", "_fused")):  # each result is where its own input is
            results = func(*args, **kwargs)
            for result, own in zip(results or (), tensors_in(args[name == "grad"]), strict=False):
                put(result, place_of(own))
            return results
        device = self.common_device(name, args, kwargs)
        if (asked := kwargs.get("device")) is not None:
            if (device := torch.device(asked)).type != "cpu":
                return func(*args, **kwargs)
            kwargs["device"] = HOST
        if kwargs.get("generator") is not None and device != HOST:
            raise DeviceError(f"{name} on {device} with a generator of the host")
        given = {tensor.untyped_storage() for tensor in tensors_in((args, kwargs))}
        result = func(*args, **kwargs)
        for tensor in tensors_in(result):
            if tensor.untyped_storage() not in given:
                put(tensor, device)
        return result

    def attribute(self, getter, tensor):
        name, value = getter.__self__.__name__, getter(tensor)
        if name == "device" and not tensor.is_meta:
            return place_of(tensor)
        return put(value, place_of(tensor)) if name == "grad" else value

    def moved(self, func, args, kwargs):
        tensor, *options = [*args, kwargs.get("device")]
        places = [
            place_of(o) if torch.is_tensor(o) else o for o in options if isinstance(o, str | torch.device | Tensor)
        ]
        device = HOST if func.__name__ == "cpu" else torch.device(places[0]) if places else place_of(tensor)
        result = func(*args, **kwargs)
        is_shared = result.untyped_storage() is tensor.untyped_storage()
        return put(result.clone() if is_shared and device != place_of(tensor) else result, device)

    def common_device(self, name, args, kwargs):
        tensors = tensors_in((args, kwargs))
        if name in CROSSING:
            tensors = tensors[:1]
        elif name in INDEXING:  # indices may be on the host
            tensors = [
                args[0],
                *(index for index in tensors_in(args[1]) if place_of(index) != HOST),
                *tensors_in(args[2:]),
            ]
        devices = {place_of(tensor) for tensor in tensors if tensor.dim() or place_of(tensor) != HOST}
        if len(devices) > 1:
            raise DeviceError(f"{name} got tensors on {sorted(map(str, devices))}")
        return devices.pop() if devices else HOST
