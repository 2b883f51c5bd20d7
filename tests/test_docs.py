import re
import runpy
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


EXAMPLES = [
    pytest.param(code, id=f"{page.name}-{number}")
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))
]


def test_examples_were_found():
    assert EXAMPLES


# What each example shows has a test of its own.
@pytest.mark.repeats("getting-started.md-1", "extend.md-0", "deploy.md-0")
@pytest.mark.parametrize("code", EXAMPLES)
@pytest.mark.filterwarnings("error::UserWarning")
def test_an_example_runs_without_warnings(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code, {"__name__": "__main__"})


def test_a_model_of_ones_own_learns_with_nrsde():
    example = runpy.run_path(str(ROOT / "examples" / "own_model.py"))
    assert example["held_out_accuracy"](example["ClassifierWithNRSDE"]()) > 0.9


def test_the_api_page_lists_every_public_name():
    page = (ROOT / "docs" / "reference" / "api.rst").read_text("utf-8")
    for module in ("", ".datasets", ".inspection", ".metrics", ".nn", ".plotting"):
        assert set(import_module(f"sk_nrsde{module}").__all__) <= set(re.findall(r"\w+", page))


def test_the_guide_stays_short():
    pages = [*(ROOT / "docs").glob("*.md"), *(ROOT / "docs" / "guide").glob("*.md")]
    assert sum(len(page.read_text("utf-8").split()) for page in pages) <= 10_000


def test_every_link_leads_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {file}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", prose(target), re.M)
                slugs = [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in titles]
                assert anchor in slugs, f"{page.name}: {file}#{anchor}"


def prose(page):
    return re.sub(r"```.*?```|`[^`\n]*\]\([^`\n]*`", "", page.read_text("utf-8"), flags=re.S)


def test_the_architecture_names_files_that_exist():
    page = (ROOT / "docs" / "reference" / "architecture.md").read_text("utf-8")
    paths = re.findall(r"`(\w[\w/]*(?:/|\.py))`", page.split("## Engines")[0])
    assert len(paths) > 50
    assert not [x for x in paths if x != "sk_nrsde/" and not (ROOT / "sk_nrsde" / x).exists()]
