"""A step's forward and backward passes as one graph, which is replayed without running their Python again.

The first call with each shape of batch runs as usual, and makes whatever is made lazily. The second is traced, down to
PyTorch's own operations. Later ones replay the trace: compiled if there is a backend, and on CUDA as one CUDA graph.

Tracing fails if the step reads a value on the host. Whatever else changes between steps must be in a tensor that is
updated in place.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional as F
from torch.utils._pytree import tree_flatten, tree_unflatten

from unweave.core.fast.products import HAS_ONEDNN

Scalars = dict[str, Tensor]
Step = Callable[[Any, int], Scalars]  # of a batch and its place in the step. It adds to the weights' gradients


class _Replay:
    def __init__(self, graph: Callable[..., Scalars], inputs: list[Tensor], pool: Any) -> None:
        self.graph, self.inputs, self.pool = graph, inputs, pool
        self.outputs: Scalars = {}
        self.captured: torch.cuda.CUDAGraph | None = None

    def __call__(self, tensors: list[Tensor]) -> Scalars:
        for slot, tensor in zip(self.inputs, tensors, strict=True):
            slot.copy_(tensor)
        if self.inputs[0].is_cuda and self.outputs and self.captured is None:  # it has run once, so it is compiled
            self.captured = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.captured, self.pool, capture_error_mode="thread_local"):
                with torch.compiler.set_stance("eager_on_recompile"):  # compiling would break the capture
                    self.outputs = self.graph(*self.inputs)
        if self.captured is None:
            self.outputs = self.graph(*self.inputs)
        else:
            self.captured.replay()
        return {name: value.clone() for name, value in self.outputs.items()}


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


class StaticStep:
    def __init__(
        self, step: Step, weights: Iterable[Tensor], backend: str | None, mode: str | None, traces: bool = True
    ) -> None:
        self.traces = traces
        self.pool = torch.cuda.graph_pool_handle() if torch.cuda.is_available() else None
        self.step, self.weights, self.backend, self.mode = step, list(weights), backend, mode
        self.gradients: dict[Tensor, Tensor] = {}  # a graph adds to the same tensors every time
        self.replays: dict[Any, _Replay | None] = {}

    def __call__(self, batch: Any, part: int) -> Scalars:
        tensors, layout = tree_flatten(batch)
        key = part, *(tensor.shape for tensor in tensors)
        for weight, gradient in self.gradients.items():
            if weight.grad is None:
                weight.grad = gradient.zero_()
        if key not in self.replays:
            self.replays[key] = None
            scalars = self.step(batch, part)
            self.gradients = {weight: weight.grad for weight in self.weights if weight.grad is not None}
            return scalars
        if replay := self.replays[key]:
            return replay(tensors)

        scalars = {}

        def traced(*inputs: Tensor) -> Scalars:
            scalars.update(self.step(tree_unflatten(inputs, layout), part))
            return scalars

        if not self.traces:
            self.replays[key] = replay = _Replay(
                lambda *inputs: self.step(tree_unflatten(inputs, layout), part),
                [tensor.clone() for tensor in tensors],
                self.pool,
            )
            return replay(tensors)
        graph: Callable[..., Scalars] = _without_profiler_marks(make_fx(traced, SPELT_OUT)(*tensors))
        if self.backend:
            graph = torch.compile(graph, backend=self.backend, mode=self.mode, fullgraph=True, dynamic=False)
        self.replays[key] = _Replay(torch.no_grad()(graph), [tensor.clone() for tensor in tensors], self.pool)
        return scalars
