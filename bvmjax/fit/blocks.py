"""Working through many rows in little memory."""

import numpy as np


def in_blocks(rows: np.ndarray, size: int) -> list[np.ndarray]:
    """Views of `size` rows each. The last may have fewer."""
    return np.split(rows, range(size, len(rows), size))
