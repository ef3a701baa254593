"""Full-batch L-BFGS, for models with few parameters."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor


def minimize_loss(
    compute_loss: Callable[[], Tensor], parameters: Iterable[Tensor], max_iterations: int
) -> None:
    """Update `parameters` in place to minimize `compute_loss()`."""
    optimizer = torch.optim.LBFGS(
        parameters, max_iter=max_iterations, line_search_fn="strong_wolfe"
    )

    def compute_loss_and_gradients() -> Tensor:
        optimizer.zero_grad()
        loss = compute_loss()
        loss.backward()
        return loss

    optimizer.step(compute_loss_and_gradients)
