"""Keep other packages' results between runs, since they do not change when xfda does."""

import argparse
import json
from pathlib import Path


def remembered(cache, key, measure):
    """What the JSON file `cache` holds for `key`; or else `measure()`, stored unless it is None."""
    known = json.loads(cache.read_text("utf-8")) if cache and cache.exists() else {}
    if key in known:
        return known[key]
    found = measure()
    if cache and found is not None:
        cache.write_text(json.dumps(known | {key: found}, indent=1), "utf-8")
    return found


def parser_for(description, names, cache="a JSON file"):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", help=f"run only these of: {', '.join(names)}")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that it runs")
    if cache:
        parser.add_argument("--cache", type=Path, help=f"{cache} that keeps the rivals' results")
    return parser
