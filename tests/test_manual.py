import json
import re
import runpy
import shutil
from pathlib import Path

import pytest

import nbkernels

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if code_of(page)], ids=lambda page: page.name
)
def test_the_code_on_each_page_runs(page, programs):
    shutil.copytree(ROOT / "examples" / "data", programs.folder / "examples" / "data")
    programs.write("page.py", code_of(page) + "\nprint('done')")
    assert programs.run("page.py", PYTHONWARNINGS="error").endswith("done")


def test_every_public_name_is_explained_beyond_the_list_of_them():
    text = " ".join(page.read_text("utf-8") for page in PAGES if page.name != "api.md")
    assert [name for name in nbkernels.__all__ if name not in text] == ["__version__"]


def test_the_list_of_the_api_is_current():
    current = runpy.run_path(str(ROOT / "docs" / "make_api.py"))["page"]()
    assert (ROOT / "docs" / "api.md").read_text("utf-8") == current, "run docs/make_api.py"
    assert [name for name in nbkernels.__all__ if f"| `{name}" not in current] == ["__version__"]


def test_every_released_core_is_shown_with_its_module():
    text = (ROOT / "docs" / "embedding.md").read_text("utf-8")
    released = json.loads((ROOT / "tests" / "released_api.json").read_text())
    for path in released["signatures"]:
        module, name = path.split(":")
        if module.count(".") == 2:  # Only the cores are imported from a module within a folder.
            file = module.rpartition(".")[2]
            assert re.search(rf"\b{file}\b.*\b{name}\b", text), path


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", (ROOT / "README.md").read_text("utf-8"), re.M)
    assert sorted(listed) == sorted(page.name for page in (ROOT / "docs").glob("*.md"))


def anchors_of(page):
    """The anchors that GitHub gives to the page's headings."""
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for link in re.findall(r"\]\((?!https?:)(.*?)\)", page.read_text("utf-8")):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.is_file(), link
        if anchor:
            assert anchor in anchors_of(target), link


def test_the_chart_finds_its_figures(programs):
    ratios = programs.run(str(ROOT / "docs" / "make_chart.py"), "speed.png", MPLBACKEND="Agg")
    assert min(map(float, ratios.split())) > 1
