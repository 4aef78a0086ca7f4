"""Every code sample runs, and every link leads somewhere."""

import re

import pytest
from judging import run_python
from manual import PAGES, anchors, program


@pytest.mark.parametrize("page", [page for page in PAGES if program(page)], ids=lambda page: page.name)
def test_samples(page, tmp_path, monkeypatch):
    """A page is one program, in a process of its own since it may change the settings."""
    script = tmp_path / f"{page.stem}_page.py"
    script.write_text(f"{program(page)}\nprint('the end')", encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    assert run_python("import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')", script).endswith("the end")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        assert (target := page.parent / path if path else page).exists()
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
