import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXAMPLES = [
    pytest.param(code, id=f"{page.name}-{number}")
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))
]


def test_examples_were_found():
    assert EXAMPLES


@pytest.mark.parametrize("code", EXAMPLES)
@pytest.mark.filterwarnings("error::UserWarning")
def test_an_example_runs_without_warnings(code):
    exec(code, {})


def test_a_model_of_ones_own_learns_with_nrsde():
    example = runpy.run_path(str(ROOT / "examples" / "own_model.py"))
    assert example["held_out_accuracy"](example["ClassifierWithNRSDE"]()) > 0.9


def test_the_api_reference_is_current():
    page = runpy.run_path(str(ROOT / "docs" / "generate_api.py"))["page"]()
    assert (ROOT / "docs" / "api.md").read_text("utf-8") == page, "Run docs/generate_api.py."


def test_every_link_leads_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {file}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", prose(target), re.M)
                slugs = [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in titles]
                assert anchor in slugs, f"{page.name}: {file}#{anchor}"


def prose(page):
    return re.sub(r"```.*?```|`[^`\n]*\]\([^`\n]*`", "", page.read_text("utf-8"), flags=re.S)
