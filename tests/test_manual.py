import re
from pathlib import Path

import pytest

import nbkernels

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


def marked(page):
    return pytest.param(
        page, id=page.name, marks=[pytest.mark.cold] * (page.name in ("embedding.md", "dask.md"))
    )


@pytest.mark.parametrize("page", [marked(page) for page in PAGES if code_of(page)])
def test_the_code_on_each_page_runs(page, programs):
    programs.write("page.py", code_of(page) + "\nprint('done')")
    assert programs.run("page.py", PYTHONWARNINGS="error").endswith("done")


def test_every_public_function_and_kernel_is_in_the_manual():
    text = " ".join(page.read_text("utf-8") for page in PAGES)
    assert [name for name in nbkernels.__all__ if name not in text] == ["__version__"]
