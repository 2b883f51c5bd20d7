"""Add NRSDE to a neural SDE that was written for torchsde alone. Only the solver call changes."""

import torch
import torchsde
from sklearn.datasets import make_moons

from sk_nrsde.nn import nrsdeint


class Dynamics(torch.nn.Module):
    noise_type = "diagonal"
    sde_type = "ito"

    def __init__(self, size: int) -> None:
        super().__init__()
        self.drift = torch.nn.Sequential(
            torch.nn.Linear(size, 32), torch.nn.Tanh(), torch.nn.Linear(32, size)
        )
        self.volatility = torch.nn.Parameter(torch.full((size,), 0.1))

    def f(self, t: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return self.drift(y)

    def g(self, t: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return self.volatility * y


class Classifier(torch.nn.Module):
    def __init__(self, size: int = 8) -> None:
        super().__init__()
        self.encoder = torch.nn.Linear(2, size)
        self.head = torch.nn.Linear(size, 2)
        self.dynamics = Dynamics(size)

    def solve(self, y0: torch.Tensor) -> torch.Tensor:
        return torchsde.sdeint(self.dynamics, y0, [0.0, 1.0], method="euler", dt=1 / 16)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.solve(self.encoder(x))[-1])


class ClassifierWithNRSDE(Classifier):
    def solve(self, y0: torch.Tensor) -> torch.Tensor:
        n_mc = None if self.training else 10
        ts = [0.0, 1.0]
        return nrsdeint(self.dynamics, y0, ts, p=0.2, m=10, method="euler", dt=1 / 16, n_mc=n_mc)


def held_out_accuracy(model: Classifier) -> float:
    X, y = map(torch.as_tensor, make_moons(1200, noise=0.2, random_state=0))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
    for _ in range(100):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(X[:200].float()), y[:200]).backward()
        optimizer.step()
    with torch.no_grad():
        return (model.eval()(X[200:].float()).argmax(1) == y[200:]).float().mean().item()


if __name__ == "__main__":
    torch.manual_seed(0)
    for model in (Classifier(), ClassifierWithNRSDE()):
        print(f"{type(model).__name__}: test accuracy = {held_out_accuracy(model):.3f}")
