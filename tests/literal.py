"""Both methods written straight from their equations, in ordinary eager PyTorch.

The tests use these as their oracle and the benchmark as its baseline. They take starting weights and settings
from the library, and none of its computation.
"""

import copy
import functools
import math

import torch
from peft import LoraConfig, get_peft_model
from torch import nn
from torch.nn import functional as F
from transformers.pytorch_utils import Conv1D


def parameters(weights, prefix=""):
    return {
        name: nn.Parameter(w.detach().clone())
        for name, w in weights.items()
        if name.startswith(prefix) and isinstance(w, nn.Parameter)
    }


class LiteralPCD:
    def __init__(self, subject, pcd):
        self.config = config = pcd.config
        self.subject, self.start, self.blocks = (
            subject.eval().requires_grad_(False),
            pcd.start_id,
            pcd.subject.blocks_name,
        )
        weights = pcd.own_weights()
        adapted = [name.removeprefix("decoder.").split(".lora_")[0] for name in weights if ".lora_A" in name]
        lora = LoraConfig(
            r=config.lora_rank,
            lora_alpha=config.lora_alpha,
            lora_dropout=config.lora_dropout,
            target_modules=adapted,
            fan_in_fan_out=isinstance(subject.get_submodule(adapted[0]), Conv1D),
        )
        self.decoder = get_peft_model(copy.deepcopy(subject), lora).base_model.model
        self.weights = parameters(weights, "encoder.")
        for name, weight in self.decoder.named_parameters():
            if weight.requires_grad:
                weight.data.copy_(weights[f"decoder.{name}"])
                self.weights[f"decoder.{name}"] = weight
        self.stats = {name: buffer.clone() for name, buffer in pcd.encoder.named_buffers()}

    def losses(self, windows, args):
        config, stats, middle, suffix = self.config, self.stats, args.middle_length, args.suffix_length
        W_enc, b_enc, W_emb = (self.weights[f"encoder.{name}"] for name in ("weight", "bias", "embedding"))
        with torch.no_grad():
            layers = self.subject.base_model(windows[:, :-suffix], output_hidden_states=True, use_cache=False)
        a = layers.hidden_states[config.read_layer][:, -middle:].float()
        if config.normalize:
            a = (a - stats["mean"]) / stats["deviation"]
            a = a / a.square().mean(-1, keepdim=True).sqrt()

        dots = a @ W_enc.T
        top = (dots + b_enc).topk(config.k)
        patched = stats["output_scale"] * torch.zeros_like(dots + b_enc).scatter(-1, top.indices, top.values) @ W_emb

        patched = stats["output_mean"] + stats["output_deviation"] * patched

        def write(block, inputs):
            h = inputs[0]
            return torch.cat([h[:, :1], patched.to(h.dtype), h[:, 1 + middle :]], dim=1), *inputs[1:]

        hook = self.decoder.get_submodule(self.blocks)[config.write_layer].register_forward_pre_hook(write)
        ids = torch.cat([windows.new_full((len(windows), 1 + middle), self.start), windows[:, -suffix:-1]], dim=1)
        logits = self.decoder(ids, use_cache=False).logits[:, -suffix:]
        hook.remove()

        dead = stats["idle_tokens"] >= args.dead_after_tokens
        closest = dots[..., dead].topk(min(args.revival_k, int(dead.sum()))).values
        stats["idle_tokens"] += a.shape[0] * a.shape[1]
        stats["idle_tokens"][top.indices.unique()] = 0
        return {
            "suffix": F.cross_entropy(logits.float().flatten(0, 1), windows[:, -suffix:].flatten()),
            "revival": -closest.float().sum(-1).mean() / args.revival_k,
        }

    def backward(self, windows, args, autocast=False):
        with torch.autocast(windows.device.type, torch.bfloat16, enabled=autocast):
            losses = self.losses(windows, args)
        (losses["suffix"] + args.revival_weight * losses["revival"]).backward()
        return losses


class LowerLeaky(torch.autograd.Function):
    @staticmethod
    def forward(ctx, z):
        ctx.save_for_backward(z)
        return z.clamp(0, 1)

    @staticmethod
    def backward(ctx, grad):
        (z,) = ctx.saved_tensors
        return torch.where((z > 0) & (z <= 1), grad, torch.where((z <= 0) & (grad < 0), 0.01 * grad, 0))


def rms(x):
    return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()


def rope(x):
    half = x.shape[-1] // 2
    angle = torch.outer(torch.arange(x.shape[-2]), 1e4 ** (-torch.arange(half) / half)).to(x.device)
    a, b = x[..., :half], x[..., half:]
    return torch.cat([a * angle.cos() - b * angle.sin(), a * angle.sin() + b * angle.cos()], -1).to(x.dtype)


class LiteralVPD:
    """Random numbers are drawn in the library's order, so with its `rand` one seed gives the same masks."""

    def __init__(self, subject, vpd, rand=torch.rand):
        self.rand = rand
        self.subject, self.config = copy.deepcopy(subject).eval().requires_grad_(False), vpd.config
        self.weights, self.sizes = parameters(vpd.own_weights()), dict(vpd.sizes)
        self.masks, self.inputs, self.W, self.sources, self.args = {}, {}, {}, None, None
        self.fishers, self.sparsity_scale, pieces = [], 1.0, {}
        for name in self.sizes:
            owner, rows = vpd.place_of(name)
            layer = self.subject.get_submodule(owner)
            self.W[name] = (layer.weight.T if isinstance(layer, Conv1D) else layer.weight)[rows]
            pieces.setdefault(layer, []).append((name, rows, None if layer.bias is None else layer.bias[rows]))
        for layer, own in pieces.items():
            layer.forward = functools.partial(self.layer_output, own)
        self.gate_statistics = [buffer.clone() for buffer in vpd.gate.buffers()]

    def layer_output(self, pieces, x):
        outputs = [self.linear(name, x, bias) for name, _, bias in pieces]
        if len(outputs) == 1:
            return outputs[0]
        y = outputs[0].new_zeros(*x.shape[:-1], sum(output.shape[-1] for output in outputs))
        for (_, rows, _), output in zip(pieces, outputs, strict=True):
            y[..., rows] = output
        return y

    def factors(self, name):
        V, U = self.weights[f"components.{name}.V"], self.weights[f"components.{name}.U"]
        if not self.is_exact(name):
            return V, U
        with torch.autocast(V.device.type, enabled=False):
            delta = self.W[name].T - V @ U
            if len(V) <= U.shape[1]:
                return V, U + torch.linalg.pinv(V.detach().double()).float() @ delta
            return V + delta @ torch.linalg.pinv(U.detach().double()).float(), U

    def is_exact(self, name):
        return self.args.delta_weight is None and self.sizes[name] > min(self.W[name].shape)

    def clip(self, grad):
        norms = grad.norm(dim=-1, keepdim=True)
        ceiling = self.args.token_clip * norms.sort(1).values[:, (norms.shape[1] - 1) // 2, None]
        return torch.where((ceiling > 0) & (norms > ceiling), grad / norms * ceiling, grad)

    def delta(self, name):
        V, U = self.factors(name)
        with torch.autocast(V.device.type, enabled=False):
            return self.W[name] - (V @ U).T

    def linear(self, name, x, bias):
        self.inputs[name] = x = (given := x).reshape(*self.shape, -1)
        if name not in self.masks:
            return F.linear(given, self.W[name], bias)
        (V, U), (m, r, routed) = self.factors(name), self.masks[name]
        y = F.linear((x @ V) * m, U.T, bias)
        if r is not None:
            y = y + r[..., None] * F.linear(x, self.delta(name))
        if routed is not None:
            y = torch.where(routed[..., None], y, F.linear(x, self.W[name], bias))
        if self.args.token_clip:
            y.register_hook(self.clip)
        return y.reshape(*given.shape[:-1], -1)

    def logits(self, ids, masks):
        self.masks, self.shape = masks, ids.shape
        return self.subject(ids, use_cache=False).logits

    def gate_reads(self, name):
        """V as it is stored, with the exact factor's gradient. Near a = 0, log|a| would magnify that one's rounding."""
        exact = self.factors(name)[0]
        return self.weights[f"components.{name}.V"].detach() + (exact - exact.detach())

    def gate(self, xs):
        w = {name.removeprefix("gate."): weight for name, weight in self.weights.items()}
        if self.config.gate != "transformer":
            a = torch.cat([xs[name] @ self.gate_reads(name) for name in self.sizes], -1)
        if self.config.gate == "size":
            return w["slope"] * (a.square() + 1e-12).sqrt().log() + w["offset"]
        if self.config.gate == "mlp":
            return (F.gelu(a[..., None] * w["w_in"].T + w["b_in"].T) * w["w_out"].T).sum(-1) + w["b_out"]

        def linear(name, x):
            return F.linear(x, w[f"{name}.weight"], w.get(f"{name}.bias"))

        if self.config.gate == "guided":
            mean, deviation = self.gate_statistics
            h = linear("read", (torch.cat([xs[name] for name in self.sizes], -1) - mean) / deviation)
        else:
            h = linear("read", torch.cat([rms(xs[name]) for name in self.sizes], -1))
        for block in (f"blocks.{i}" for i in range(self.config.gate_layers)):
            q, k, v = (
                x.unflatten(-1, (self.config.gate_heads, -1)).transpose(1, 2)
                for x in linear(f"{block}.qkv", rms(h)).chunk(3, -1)
            )
            mixed = F.scaled_dot_product_attention(rope(q), rope(k), v, is_causal=self.config.gate_causal)
            h = h + linear(f"{block}.out", mixed.transpose(1, 2).flatten(2))
            h = h + linear(f"{block}.down", F.gelu(linear(f"{block}.up", rms(h))))
        if self.config.gate == "transformer":
            return linear("write", h)
        if self.config.gate == "guided":
            return linear("write", rms(h)) + w["slope"] * (a.square() + 1e-12).sqrt().log()
        outputs = [(xs[n] @ self.factors(n)[0])[..., None] * self.factors(n)[1] for n in self.sizes]
        lengths = [output.detach().norm(dim=-1) for output in outputs]
        return linear("write", rms(h)) + w["direct"] * (torch.cat([s / s.mean(-1, True) for s in lengths], -1) - 2)

    def losses(self, ids, args, step):
        (B, T), sizes, M = ids.shape, list(self.sizes.values()), len(self.sizes)
        self.args = args
        inexact = not all(map(self.is_exact, self.sizes))
        use_delta = args.use_delta and inexact
        with torch.no_grad():
            target = self.logits(ids, {}).float().softmax(-1)
        xs = dict(self.inputs)
        zs = self.gate(xs).split(sizes, -1)
        gs = [torch.where(z < 0, 0.01 * z, z.clamp(max=1)) if args.leaky_masks else LowerLeaky.apply(z) for z in zs]

        def draw(length=T, rows=B):
            r, r_delta = (self.rand(rows, length, size, device=ids.device) for size in (sum(sizes), M))
            return [part.clone() for part in r.split(sizes, -1)] + [r_delta]

        def kl(r, routed=None, only=None):
            masks = {
                name: (
                    g + (1 - g) * r[i],
                    r[-1][..., i] if use_delta else None,
                    None if routed is None else routed[..., i],
                )
                for i, (name, g) in enumerate(zip(self.sizes, gs, strict=True))
                if only in (None, name)
            }
            each = F.kl_div(self.logits(ids, masks).float().log_softmax(-1), target, reduction="none").sum(-1)
            return (args.kl_knee * torch.log(1 + each / args.kl_knee) if args.kl_knee else each).mean()

        losses = {
            "delta": sum(self.delta(n).square().sum() for n in self.sizes) / sum(W.numel() for W in self.W.values())
        }
        if args.adversarial_weight:
            self.lr = args.adversary_lr * min(1, (step + 1) / max(1, args.adversary_warmup * args.max_steps))
            self.shared = int(args.shared_share * args.adversary_share * B) if args.adversary == "persistent" else 0
            if args.adversary == "pgd" or self.sources is None:
                self.sources = [r.requires_grad_() for r in draw(T if args.adversary_scope == "token" else 1)]
                for r in self.sources:
                    r.data[: self.shared] = r.data[: self.shared, :1].clone()
                self.adam = torch.optim.Adam(self.sources, betas=(args.adversary_beta1, 0.99), maximize=True)
            if args.adversary == "persistent":
                kept = math.ceil(args.adversary_share * B)
                random = B - kept - min(round(args.gated_share * B), B - kept)
                for r, fresh in zip(self.sources, draw(self.sources[0].shape[1], random), strict=True):
                    r.data[kept:] = torch.cat([fresh, torch.zeros_like(r[kept + random :])])
                if self.shared:
                    restarts = torch.rand(self.shared, device=ids.device) < 0.01
                    for r, fresh in zip(self.sources, draw(1, self.shared), strict=True):
                        r.data[: self.shared][restarts] = fresh[restarts]
            for _ in range(args.adversary_steps):
                self.ascend(torch.autograd.grad(kl(self.sources), self.sources, allow_unused=True), args)
            losses["adversarial"] = kl(self.sources)
        if args.stochastic_weight:
            losses["stochastic"] = kl(draw())
        if args.layerwise_weight:
            r = draw()
            losses["layerwise"] = sum(kl(r, only=name) for name in self.sizes) / M
        if args.subset_weight:
            r, k = draw(), torch.randint(1, M + 1, (B, T, 1), device=ids.device)
            losses["subset"] = kl(r, torch.rand(B, T, M, device=ids.device).argsort(-1) < k)
        if args.size_weight:
            losses["size"] = 0
            for name, g, fisher in zip(self.sizes, gs, self.fishers, strict=True):
                V, U = self.factors(name)
                removed = ((1 - g) * (xs[name] @ V))[..., None] * U
                losses["size"] += torch.einsum("btci,ij,btcj->", removed, fisher, removed) / (B * T)
        p = args.p_start + (args.p_end - args.p_start) * step / args.max_steps
        s = torch.cat(
            [(torch.where(z > 1, 1 + 0.01 * (z - 1), z.relu()).float() + 1e-12).pow(p).sum((0, 1)) for z in zs]
        )
        frequency = s * torch.log2(1 + s * (args.frequency_tokens or B * T) / (B * T))
        losses |= {"importance": s.sum() / (B * T), "frequency": frequency.sum() / (B * T)}
        losses = {name: loss for name, loss in losses.items() if getattr(args, f"{name}_weight")}
        if args.delta_weight is None and inexact:
            losses["relative_delta"] = sum((self.delta(n).norm() / W.norm()) ** 2 for n, W in self.W.items()) / M
        return losses

    @torch.no_grad()
    def ascend(self, grads, args):
        for r, grad in zip(self.sources, grads, strict=True):
            if self.shared and grad is not None:
                grad = torch.cat([grad[: self.shared].sum(1, True).expand(-1, r.shape[1], -1), grad[self.shared :]])
            r.grad = grad
            if args.adversary == "pgd" and grad is not None:
                r += self.lr * grad.sign()
        if args.adversary == "persistent":
            self.adam.param_groups[0]["lr"] = self.lr
            self.adam.step()
        for r in self.sources:
            r.clamp_(0, 1).grad = None

    def backward(self, ids, args, step=0, autocast=False):
        with torch.autocast(ids.device.type, torch.bfloat16, enabled=autocast):
            losses = self.losses(ids, args, step)
        scales = dict.fromkeys(("importance", "frequency"), self.sparsity_scale)
        sum(scales.get(n, 1) * getattr(args, f"{n}_weight", 1e4) * loss for n, loss in losses.items()).backward()
        if args.adversarial_weight and args.adversary == "persistent":
            self.ascend([None if r.grad is None else r.grad / args.adversarial_weight for r in self.sources], args)
        return losses
