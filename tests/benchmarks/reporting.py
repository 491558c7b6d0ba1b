"""What the benchmark scripts share: their command line, and Markdown tables."""

import argparse


def print_table(header, rows):
    """Print each row as it is made, and return them all."""
    print("| " + " | ".join(header) + " |\n|" + " --- |" * len(header))
    kept = []
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
        kept.append(row)
    print()
    return kept


def run(main):
    parser = argparse.ArgumentParser(description=main.__globals__["__doc__"])
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that it runs")
    main(parser.parse_args().quick)
