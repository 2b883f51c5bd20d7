"""The same models, as a user of torchcde or torchsde would write them."""

import numpy as np
import torch
import torch.nn.functional as F
import torchcde
import torchsde

from sk_nrsde import nn
from timing.workloads import Workload


class TorchcdeField(torch.nn.Module):
    """The same layers, read as the (hidden, channels) matrix that torchcde multiplies."""

    def __init__(self, field: nn.CDEField) -> None:
        super().__init__()
        self.shape = (field.hidden_size, field.channels)
        output = torch.nn.Linear(field.output.in_features, field.output.out_features)
        # Reordered once here, so that torchcde pays for no transpose at each step.
        order = torch.arange(output.out_features).view(self.shape[::-1]).T.flatten()
        output.load_state_dict({name: x[order] for name, x in field.output.state_dict().items()})
        hidden = [module for layer in field.layers for module in (layer, torch.nn.ReLU())]
        self.net = torch.nn.Sequential(*hidden, output, torch.nn.Tanh())

    def forward(self, t: torch.Tensor, z: torch.Tensor) -> torch.Tensor:
        return self.net(z).view(len(z), *self.shape)


class TorchsdeLNSDE(torch.nn.Module):
    """The same layers, reading the data by step number so that torchsde pays for no search."""

    noise_type = "diagonal"
    sde_type = "ito"

    def __init__(self, field: nn.SDEField, u: torch.Tensor) -> None:
        super().__init__()
        hidden = [module for layer in field.layers for module in (layer, torch.nn.ReLU())]
        self.drift = torch.nn.Sequential(*hidden, field.output, torch.nn.Tanh())
        self.sigma = field.sigma
        self.u = u.unbind()

    def f(self, t: torch.Tensor, z: torch.Tensor) -> torch.Tensor:
        return self.drift(torch.cat([z, self.u[round(float(t) * len(self.u))]], dim=1))

    def g(self, t: torch.Tensor, z: torch.Tensor) -> torch.Tensor:
        return self.sigma(t.float().view(1, 1)) * z


def final_state(
    path: torchcde.LinearInterpolation, field: TorchcdeField, z0: torch.Tensor, **options: bool
) -> torch.Tensor:
    settings = {"adjoint": False, "method": "euler", "options": {"step_size": 1.0, **options}}
    return torchcde.cdeint(path, field, z0, path.interval, **settings)[:, -1]


class TorchcdeClassifier(torch.nn.Module):
    """NeuralCDEClassifier(field_input=None, readout="last", dropout=None), and its training."""

    def __init__(self, size: Workload, device: str = "cpu") -> None:
        super().__init__()
        self.field = TorchcdeField(nn.CDEField(size.channels, size.hidden, width=size.width))
        self.initial = torch.nn.Linear(size.channels, size.hidden)
        self.head = torch.nn.Sequential(
            torch.nn.BatchNorm1d(size.hidden, affine=False), torch.nn.Linear(size.hidden, 2)
        )
        self.batch_size = size.batch
        self.device = device
        self.to(device)

    def coefficients(self, X: np.ndarray) -> torch.Tensor:
        values = torch.as_tensor(X, device=self.device).mT
        times = torch.linspace(0, 1, X.shape[2], device=self.device).expand(len(X), -1)
        return torchcde.linear_interpolation_coeffs(torch.cat([times[..., None], values], dim=2))

    def forward(self, coefficients: torch.Tensor) -> torch.Tensor:
        path = torchcde.LinearInterpolation(coefficients)
        return self.head(final_state(path, self.field, self.initial(coefficients[:, 0])))

    def fit(self, X: np.ndarray, y: np.ndarray, epochs: int) -> float:
        coefficients = self.coefficients(X)
        labels = torch.as_tensor(y, device=self.device)
        optimizer = torch.optim.AdamW(self.parameters(), fused=True)
        for _ in range(epochs):
            for batch in torch.randperm(len(X)).split(self.batch_size):
                optimizer.zero_grad()
                loss = F.cross_entropy(self(coefficients[batch]), labels[batch])
                loss.backward()
                optimizer.step()
        return loss.item()


class TorchsdeLatent(torch.nn.Module):
    """The Latent SDE of Li et al.: a backward GRU, two drifts, and Girsanov's KL."""

    noise_type = "diagonal"
    sde_type = "ito"

    def __init__(self, channels: int, hidden: int, width: int) -> None:
        super().__init__()

        def mlp(inputs: int) -> torch.nn.Module:
            layers = torch.nn.Linear(inputs, width), torch.nn.SiLU(), torch.nn.Linear(width, hidden)
            return torch.nn.Sequential(*layers)

        self.posterior = mlp(2 * hidden)
        self.prior = mlp(hidden)
        self.log_scale = mlp(hidden)
        self.encoder = torch.nn.GRU(channels, hidden)
        self.start = torch.nn.Linear(hidden, hidden)
        self.decoder = torch.nn.Linear(hidden, channels)

    def f(self, t: torch.Tensor, z: torch.Tensor) -> torch.Tensor:
        return self.posterior(torch.cat([z, self.context[round(float(t))]], dim=1))

    def h(self, t: torch.Tensor, z: torch.Tensor) -> torch.Tensor:
        return self.prior(z)

    def g(self, t: torch.Tensor, z: torch.Tensor) -> torch.Tensor:
        return self.log_scale(z).sigmoid()

    def fit(self, X: np.ndarray, batch_size: int, epochs: int) -> None:
        series = torch.as_tensor(X).permute(2, 0, 1)
        times = torch.arange(X.shape[2]).float()
        optimizer = torch.optim.AdamW(self.parameters(), fused=True)
        for _ in range(epochs):
            for batch in torch.randperm(len(X)).split(batch_size):
                y = series[:, batch]
                self.context = self.encoder(y.flip(0))[0].flip(0).unbind()
                z0 = self.start(self.context[0])
                shape = (len(batch), self.start.out_features + 1)
                motion = torchsde.BrownianInterval(0, float(times[-1]), shape, y.dtype, dt=1.0)
                z, kl = torchsde.sdeint(self, z0, times, motion, "euler", dt=1.0, logqp=True)
                optimizer.zero_grad()
                (F.mse_loss(self.decoder(z), y) + kl.mean()).backward()
                optimizer.step()
