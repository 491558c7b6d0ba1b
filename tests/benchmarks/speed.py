"""The timings in the manual, and those of every feature through each interface.

python -m tests.benchmarks.speed [--quick] [NAME ...]

It takes about 15 minutes, a third of it in R, and writes 8 GB to the temporary folder.
"""

from tests.benchmarks import features, peers, scale
from tests.benchmarks.rivals import parser_for

TABLES = {"peers": peers.table, "scale": scale.table, "features": features.table}


def main(quick, names=()):
    for name in names or TABLES:
        TABLES[name](quick)


if __name__ == "__main__":
    main(**vars(parser_for(__doc__, TABLES, cache=None).parse_args()))
