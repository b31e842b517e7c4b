"""The learner of `impala` and `3d-nonlocal` in PyTorch, made as fast as we know how.

It has channels last, fused attention and a few unrolls at a time. Like ours, it folds time into
channels and shares the work of an unroll's observations. It starts from our parameters, by their
names, and the tests hold its gradient equal to ours. Unrolls must have no `first` frame.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

UNROLLS_AT_ONCE = 2


class TorchLearner:
    def __init__(self, settings: Any, params: Mapping[str, np.ndarray]) -> None:
        """`params` are flat, with names such as `hidden.bias` and `torso.non_local.g.kernel`."""
        self._settings = settings
        self.weights = {name: to_torch(array).requires_grad_() for name, array in params.items()}
        self._optimizer = torch.optim.RMSprop(
            self.weights.values(), settings.learning_rate, eps=0.1
        )

    def step(self, unroll: Any) -> None:
        self.find_gradient(unroll)
        torch.nn.utils.clip_grad_norm_(self.weights.values(), self._settings.max_grad_norm)
        self._optimizer.step()

    def find_gradient(self, unroll: Any) -> None:
        self._optimizer.zero_grad()
        fields = (torch.from_numpy(field).split(UNROLLS_AT_ONCE) for field in unroll)
        for frames, _, *steps in zip(*fields, strict=True):
            with torch.autocast("cpu", enabled=self._settings.precision == "bfloat16"):
                hidden = self._dense("hidden", self._torso(frames / 255).relu()).relu()
            heads = (self._dense(name, hidden.float()) for name in ("policy", "value"))
            logits, values = (head.unflatten(0, (len(frames), -1)) for head in heads)
            self._loss(logits, values[..., 0], *steps).backward()

    def _torso(self, pixels: Tensor) -> Tensor:
        """`[B, L, H, W]` to `[B × observations, features]`."""
        x, unrolls = pixels.flatten(0, 1)[:, None], len(pixels)
        if self._settings.network == "impala":
            x = self._residuals(0, self._downsample(0, _group(x, unrolls, 4, 1)))
            x = self._residuals(1, self._downsample(1, x))
        else:
            x = self._residuals(0, self._downsample(0, _group(x, unrolls, 2, 1)))
            x = self._downsample(1, _group(x, unrolls, 2, 2))
            x = x.permute(0, 2, 3, 1).unflatten(0, (unrolls, -1))
            x = self._non_local(torch.stack([x[:, :-4], x[:, 4:]], 2).flatten(0, 1))
            x = self._residuals(1, x.flatten(0, 1).permute(0, 3, 1, 2))
            x = _group(x, len(x) // 2, 2, 1)
        return self._residuals(2, self._downsample(2, x)).permute(0, 2, 3, 1).flatten(1)

    def _downsample(self, stage: int, x: Tensor) -> Tensor:
        x = self._conv(f"downsample_{stage}", x)
        return functional.max_pool2d(x, 3, 2, padding=x.shape[-1] % 2, ceil_mode=True)

    def _residuals(self, stage: int, x: Tensor) -> Tensor:
        for block in range(2):
            name = f"residuals_{stage}.conv_{block}"
            x = x + self._conv(f"{name}_1", self._conv(f"{name}_0", x.relu()).relu_())
        return x

    def _non_local(self, x: Tensor) -> Tensor:
        positions = x.flatten(1, 3)[:, None]
        parts = (
            self._dense(f"torso.non_local.{name}", positions) for name in ("theta", "phi", "g")
        )
        attended = functional.scaled_dot_product_attention(*parts, scale=1.0)
        return x + self._dense("torso.non_local.z", attended).view(x.shape)

    def _conv(self, name: str, x: Tensor) -> Tensor:
        return functional.conv2d(x, *self._layer(f"torso.stream.{name}"), padding=1)

    def _dense(self, name: str, x: Tensor) -> Tensor:
        return functional.linear(x, *self._layer(name))

    def _layer(self, name: str) -> tuple[Tensor, Tensor]:
        return self.weights[f"{name}.kernel"], self.weights[f"{name}.bias"]

    def _loss(self, logits: Tensor, values: Tensor, *steps: Tensor) -> Tensor:
        actions, behaviour, rewards, discounts = steps
        log_policy = logits[:, :-1].log_softmax(-1)
        log_probs = log_policy.gather(-1, actions[..., None].long())[..., 0]
        with torch.no_grad():
            rho, targets = (log_probs - behaviour).exp().clamp(max=1), values.clone()
            for t in reversed(range(actions.shape[1])):
                ahead = rewards[:, t] + discounts[:, t] * targets[:, t + 1]
                targets[:, t] += rho[:, t] * (ahead - values[:, t])
            errors = targets[:, :-1] - values[:, :-1]
        value_loss = 0.5 * (targets - values)[:, :-1].square().sum()
        entropy = -(log_policy.exp() * log_policy).sum()
        costs = self._settings.baseline_cost * value_loss - self._settings.entropy_cost * entropy
        return costs - (log_probs * errors).sum()


def to_torch(array: np.ndarray) -> Tensor:
    """One of our parameters, or its gradient, laid out as PyTorch's layers take it."""
    if array.ndim == 5:
        array = np.concatenate(list(array), axis=2)
    if array.ndim == 4:
        return torch.tensor(array.transpose(3, 0, 1, 2).copy()).permute(0, 3, 1, 2)
    return torch.tensor(array.T.copy())


def _group(x: Tensor, unrolls: int, count: int, spacing: int) -> Tensor:
    """Lays each image of `[B × L, C, H, W]` beside the `count - 1` before it, as channels."""
    x = x.permute(0, 2, 3, 1).unflatten(0, (unrolls, -1))
    length = x.shape[1] - (count - 1) * spacing
    parts = [x[:, place * spacing :][:, :length] for place in range(count)]
    return torch.cat(parts, -1).flatten(0, 1).permute(0, 3, 1, 2)
