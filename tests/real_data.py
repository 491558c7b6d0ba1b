"""The folder of the data sets that may not ship with xfda. docs/data.md lists them."""

import os
from pathlib import Path

DATA = Path(os.environ.get("XFDA_DATA") or Path(__file__).parents[1] / "data").resolve()
