"""Every timing in the manual: beside peers, feature by feature, and at scale.

python -m tests.benchmarks.speed

It takes about 20 minutes, half of it in R, and writes 16 GB to the temporary folder.
"""

from tests.benchmarks import features, peers, scale
from tests.benchmarks.reporting import run


def main(quick):
    for section in (peers, scale, features):
        section.table(quick)


if __name__ == "__main__":
    run(main)
