"""The 5,090 contested US House races, 1956 to 1994, of Jackman (2000).

He credits them to Douglas Grob. Jeffrey B. Arnold publishes them in bugs-examples-in-stan.
"""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pooch
import rdata

URL = (
    "https://raw.githubusercontent.com/jrnold/bugs-examples-in-stan/"
    "a8480da7a29f4d4a4c704ff5e7f018b3122d828d/bayesjackman/data/resistant.rda"
)
SHA256 = "20f0b2adaa72e9c4cb657384e101c884fe8e62388c1e6140118c25b5fbd50738"
COLUMNS = ["y", "lagy", "prvwinpty", "deminc", "repinc", "year"]
RACES = 5090


def download(folder: Path, url: str = URL, checksum: str = SHA256) -> Path:
    """The published file, which is fetched unless the folder has it."""
    try:
        return Path(pooch.retrieve(url, f"sha256:{checksum}", "resistant.rda", folder))
    except OSError as error:
        raise ValueError(
            f"cannot download the data ({type(error).__name__}). Fetch {url} on another machine,"
            " and run `make incumbency INCUMBENCY=path/to/resistant.rda`. A CSV file with the"
            f" columns {', '.join(COLUMNS)} serves too."
        ) from None


def read(path: Path) -> pd.DataFrame:
    """From the published file, or from a CSV file of it."""
    expected = (
        f"it must be resistant.rda, or a UTF-8 CSV file with the columns {', '.join(COLUMNS)}"
    )
    try:
        if path.suffix.lower() == ".rda":
            table = pd.DataFrame(dict(rdata.read_rda(path)["resistant"]))
        else:
            lines = path.read_text(encoding="utf-8-sig").splitlines()
            header = next((i for i, line in enumerate(lines) if "lagy" in line.lower()), 0)
            text = io.StringIO("\n".join(lines[header:]))
            table = pd.read_csv(text, sep=None, engine="python", dtype=str)
    except OSError as error:
        raise ValueError(f"{path}: cannot be read: {error.strerror}") from None
    except Exception as error:
        raise ValueError(f"{path}: cannot be read ({error}); {expected}") from None
    table = table.rename(columns=lambda name: str(name).strip().lower()).dropna(how="all")
    if missing := [name for name in COLUMNS if name not in table]:
        raise ValueError(f"{path}: has no column {missing[0]}; {expected}")
    # No entry reaches 1,000, so a comma is a decimal one.
    cells = table[COLUMNS].map(lambda cell: "" if pd.isna(cell) else str(cell))
    numbers = (
        cells.replace(",", ".", regex=True).apply(pd.to_numeric, errors="coerce").astype(float)
    )
    for name in COLUMNS:
        if len(wrong := cells[name][~np.isfinite(numbers[name])]):
            raise ValueError(
                f"{path}: the column {name} holds {wrong.iloc[0]!r}, which is no number"
            )
    if len(numbers) != RACES:
        raise ValueError(f"{path}: has {len(numbers)} races, and the published data have {RACES}")
    return numbers
