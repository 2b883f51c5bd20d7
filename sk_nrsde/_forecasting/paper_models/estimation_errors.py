"""What a forecast may be off by, because its drift and its seasons are only estimates."""

import numpy as np
import torch
from numpy import ndarray

from sk_nrsde._forecasting.encoding.periods import waves
from sk_nrsde._forecasting.paper_models.residuals import Residuals
from sk_nrsde.nn._draws import Draws


class EstimationErrors:
    """Gives each path a drift and a seasonal pattern of its own, drawn around the estimates."""

    def __init__(self, residuals: Residuals) -> None:
        baseline = residuals.baseline
        grid = residuals.grid
        self._baseline = baseline
        self._grid = grid
        self._seasons = []
        for n, season in enumerate(baseline.seasons):
            if season and season.doubt_scale and baseline.varies[n]:
                parts = residuals.parts
                x = parts.residual[:, n] * baseline.unit[n] + parts.season[:, n]
                errors = season.errors(grid, x + baseline.drift[n] * grid.t)
                self._seasons.append((n, season.harmonics.frequencies, errors))

    def draw(
        self, origins: ndarray, nodes: ndarray, copies: int, draws: Draws, device: torch.device
    ) -> ndarray | float:
        """The (copies, windows, points, channels) errors of the residuals at `nodes`."""
        baseline = self._baseline
        t = self._grid.t
        if not (self._seasons or baseline.drift_error.any()):
            return 0.0

        def normals(stream: int, size: int) -> ndarray:
            rows = torch.ones(1, len(origins) * copies, device=device)
            drawn = draws.stream(stream).normal(rows, size).cpu().numpy()
            return drawn.reshape(len(origins), copies, size)

        ahead = t[nodes] - t[origins, None]
        drifts = normals(0, len(baseline.drift)) * baseline.drift_error
        errors = np.einsum("wnc,wp->nwpc", drifts, ahead)
        for n, frequencies, deviations in self._seasons:
            # A path goes on from the last value, whatever the pattern is there.
            changes = waves(t[nodes].ravel(), frequencies).reshape(*nodes.shape, -1)
            changes -= waves(t[origins], frequencies)[:, None]
            changes *= deviations[self._grid.series[origins], None]
            errors[..., n] += (normals(n + 1, changes.shape[2]) @ changes.mT).swapaxes(0, 1)
        return errors / baseline.unit
