"""UCR/UEA sets, from a folder that holds NAME/NAME_TRAIN.ts and NAME/NAME_TEST.ts."""

from functools import cache
from pathlib import Path

import numpy as np
from sktime.datasets import load_from_tsfile


def names_in(folder: Path) -> list[str]:
    return sorted(file.parent.name for file in folder.glob("*/*_TRAIN.ts"))


def load(folder: Path, name: str, split: str) -> tuple[list[np.ndarray], np.ndarray]:
    """The (channels, time) series, and their labels."""
    X, y = load_from_tsfile(str(folder / name / f"{name}_{split}.ts"))
    return [np.stack(channels) for channels in X.to_numpy()], y


@cache
def pooled(folder: Path, name: str) -> tuple[list[np.ndarray], np.ndarray]:
    (X, y), (more_X, more_y) = (load(folder, name, split) for split in ("TRAIN", "TEST"))
    return X + more_X, np.concatenate([y, more_y])
