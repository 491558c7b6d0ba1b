"""The manual's code runs, and its pages show what that gives."""

import re

import matplotlib.pyplot as plt
import pytest

from tests import manual


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


def stale(page):
    """What the page shows and what its code gives, wherever they differ."""
    for result in manual.run(page):
        pairs = [(result.block["printed"] or "", result.printed)]
        pairs += [(manual.saved_contents(k), manual.contents(v)) for k, v in result.figures.items()]
        yield from (pair for pair in pairs if not manual.agree(*pair))


@pytest.mark.parametrize("page", sorted(manual.PAGES), ids=lambda page: page.name)
def test_a_page_shows_what_its_code_gives(page):
    try:
        for shown, found in stale(page):
            pytest.fail(f"Run python -m tests.manual. Shown:\n{shown}\nGiven:\n{found}", False)
    except manual.MissingData as missing:
        pytest.skip(str(missing))


def test_rewriting_is_idempotent_and_later_changes_are_noticed(tmp_path):
    page, image = tmp_path / "page.md", tmp_path / "a.png"
    code = "import matplotlib.pyplot as plt\nprint(1.25)\nplt.plot([0, 3])"
    page.write_text(f"```python\n{code}\n```\n\n![A line](a.png)\n\nMore.\n")
    manual.rewrite(page)
    text, drawn = page.read_text(), image.read_bytes()
    assert text.endswith("```\n\n```text\n1.25\n```\n\n![A line](a.png)\n\nMore.\n")
    manual.rewrite(page)
    assert (page.read_text(), image.read_bytes()) == (text, drawn)
    for old, new, count in [("(1.25", "(1.251", 0), ("(1.25", "(1.35", 1), ("3]", "4]", 1)]:
        page.write_text(text.replace(old, new))
        assert len(list(stale(page))) == count


@pytest.mark.parametrize(
    ("shown", "found", "same"),
    [
        ("sd  0.07 ", "sd 0.08", True),
        ("-0.00", "0.00", True),
        ("5,088.2", "5,090", True),
        ("2e-09", "7.1e-09", True),
        ("0.07", "0.09", False),
        ("3", "3.3", False),
        ("1.5", "-1.5", False),
        ("0.5", "nan", False),
        ("sd 1", "se 1", False),
    ],
)
def test_outputs_agree_up_to_rounding(shown, found, same):
    assert manual.agree(shown, found) == same


def test_every_figure_is_shown():
    pages = "".join(page.read_text("utf-8") for page in manual.PAGES)
    files = {file.name for file in (manual.ROOT / "docs" / "images").iterdir()}
    assert files == set(re.findall(r"images/([\w-]+\.png)\)", pages))
