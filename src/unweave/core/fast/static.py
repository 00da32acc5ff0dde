"""A step's forward and backward passes, recorded once for each shape of batch and replayed without their Python.

CUDA records the kernels, as one CUDA graph. Other devices record PyTorch's own operations, which also shows, without a
GPU, that a step can be captured. Neither can record a step that reads a value on the host. Whatever else changes
between steps must be in a tensor that is updated in place.
"""

import contextlib
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional as F
from torch.utils._pytree import tree_flatten, tree_unflatten

from unweave.core.fast.precision import Network
from unweave.core.fast.products import HAS_ONEDNN

Scalars = dict[str, Tensor]
Step = Callable[[Any, int], Scalars]  # of a batch and its place in the step. It adds to the weights' gradients
Passes = Callable[..., Scalars]  # the same, of the batch's tensors


class StaticStep:
    """The first call with each shape runs as usual, and makes whatever is made lazily. The second is recorded."""

    def __init__(self, step: Step, weights: Iterable[Tensor]) -> None:
        self.step, self.weights = step, list(weights)
        self.gradients: dict[Tensor, Tensor] = {}  # a recording adds to the same tensors every time
        self.replays: dict[Any, Passes | None] = {}
        self.calls: Counter[Any] = Counter()
        self.plain_calls = 3 if isinstance(step, StaticStep) else 1  # one that it wraps must record and compile first

    def __call__(self, batch: Any, part: int) -> Scalars:
        tensors, layout = tree_flatten(batch)
        key = part, *(tensor.shape for tensor in tensors)
        for weight, gradient in self.gradients.items():
            if weight.grad is None:
                weight.grad = gradient.zero_()
        self.calls[key] += 1
        if self.calls[key] <= self.plain_calls:
            self.replays[key] = None
            scalars = self.step(batch, part)
            self.gradients = {weight: weight.grad for weight in self.weights if weight.grad is not None}
        elif replay := self.replays[key]:
            scalars = replay(*tensors)
        else:
            scalars, self.replays[key] = self.record(lambda *new: self.step(tree_unflatten(new, layout), part), tensors)
        return scalars

    def record(self, passes: Passes, tensors: list[Tensor]) -> tuple[Scalars, Passes]:
        """Run `passes` once. Returns the result, and what replays them."""
        raise NotImplementedError


def is_whole(subject: Network) -> bool:
    """Neither quantised nor spread over devices."""
    devices = {weight.device for weight in subject.net.parameters()}
    return len(devices) <= 1 and not getattr(subject.net, "is_quantized", False)


@contextlib.contextmanager
def _noting_syncs() -> Iterator[Callable[[], bool]]:
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield lambda: any("called a synchronizing" in str(warning.message) for warning in caught)
        finally:
            torch.cuda.set_sync_debug_mode(mode)


class CapturedStep(StaticStep):
    """Its pieces are compiled as usual, since compiling a whole step takes minutes.

    A step that waits for the device, as some subjects' routers do, can't be captured, and goes on running in Python.
    """

    def __init__(self, step: Step, weights: Iterable[Tensor]) -> None:
        super().__init__(step, weights)
        self.pool = torch.cuda.graph_pool_handle()

    def record(self, passes: Passes, tensors: list[Tensor]) -> tuple[Scalars, Passes]:
        graph, inputs = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in tensors]
        outputs: Scalars = {}

        def replay(*tensors: Tensor) -> Scalars:
            for slot, tensor in zip(inputs, tensors, strict=True):
                slot.copy_(tensor)
            if not outputs:
                # Compiling would break the capture, and so would the data loader's thread without this error mode.
                capturing = torch.cuda.graph(graph, self.pool, capture_error_mode="thread_local")
                with capturing, torch.compiler.set_stance("eager_on_recompile"):
                    outputs.update(passes(*inputs))
            graph.replay()
            return {name: value.clone() for name, value in outputs.items()}

        with _noting_syncs() as syncs:  # in one more plain run
            scalars = passes(*inputs)
        return scalars, passes if syncs() else replay


def _adam(
    *lists: list[Tensor], lr: Tensor, beta1: float, beta2: float, eps: float, maximize: bool, **unused: Any
) -> None:
    """Fused Adam without weight decay, as the adversary uses it."""
    weights, gradients, means, squares, _, steps = lists
    for weight, gradient, mean, square, step in zip(weights, gradients, means, squares, steps, strict=True):
        mean.lerp_(-gradient if maximize else gradient, 1 - beta1)
        square.lerp_(gradient.square(), 1 - beta2)
        weight.sub_(lr * mean / (1 - beta1**step) / ((square / (1 - beta2**step)).sqrt() + eps))


# Operations that the compiler does not know.
SPELT_OUT: dict[Any, Callable[..., Any]] = {torch.ops.aten._fused_adam_.tensor_lr: _adam}
if HAS_ONEDNN:
    SPELT_OUT[torch.ops.mkldnn._linear_pointwise.default] = lambda x, weight, bias, *unused: F.linear(x, weight, bias)


def _without_profiler_marks(module: torch.fx.GraphModule) -> torch.fx.GraphModule:
    """Optimisers leave them, and the compiler can't trace them."""
    for node in reversed(module.graph.nodes):
        if getattr(node.target, "namespace", None) == "profiler":
            module.graph.erase_node(node)
    module.recompile()
    return module


class TracedStep(StaticStep):
    def __init__(self, step: Step, weights: Iterable[Tensor], backend: str | None, mode: str | None) -> None:
        super().__init__(step, weights)
        self.backend, self.mode = backend, mode

    def record(self, passes: Passes, tensors: list[Tensor]) -> tuple[Scalars, Passes]:
        scalars: Scalars = {}

        def traced(*inputs: Tensor) -> Scalars:
            scalars.update(passes(*inputs))
            return scalars

        with torch.autograd.set_multithreading_enabled(False):  # or CUDA's backward pass runs in another thread
            graph: Passes = _without_profiler_marks(make_fx(traced, SPELT_OUT)(*tensors))
        if self.backend:
            graph = torch.compile(graph, backend=self.backend, mode=self.mode, fullgraph=True, dynamic=False)
        return scalars, torch.no_grad()(graph)
