"""The manual matches the code, and nothing that was promised has gone."""

import re
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
needs_extras = pytest.mark.skipif(
    not (find_spec("jax") and find_spec("mujoco")), reason="needs every extra: make setup"
)


@needs_extras
def test_nothing_public_was_removed_or_changed():
    from pages import PROMISES, promises

    made, kept = set(PROMISES.read_text(encoding="utf-8").splitlines()), set(promises())
    assert sorted(made - kept) == [], "Released programs rely on these. Put them back."
    assert sorted(kept - made) == [], "If these are to stay for good, run `make docs`."


@needs_extras
def test_the_generated_pages_are_current():
    from pages import pages

    for name, text in pages().items():
        assert (ROOT / name).read_text(encoding="utf-8") == text, "Run `make docs`."


def prose(page):
    return re.sub(
        r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL
    )


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_leads_somewhere_and_every_page_is_linked():
    broken, reached = [], {PAGES[0]}
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
            reached.add(target := (page.parent / path).resolve() if path else page)
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
    assert set(PAGES) - reached == set()


@needs_extras
def test_examples_import_only_public_names():
    from surface import PYTHON

    private = [
        f"{page.name}: {module}.{name}"
        for page in [*PAGES, *(ROOT / "examples").glob("*.py")]
        for module, names in re.findall(
            r"^from ferro_learn_ros\.(\S+) import (.*)",
            page.read_text(encoding="utf-8"),
            re.MULTILINE,
        )
        for name in names.split(", ")
        if name not in PYTHON.get(module, {})
    ]
    assert private == []


def source_text():
    """Return the package's source, with each string that spans lines joined."""
    text = "".join(path.read_text("utf-8") for path in (ROOT / "ferro_learn_ros").rglob("*.py"))
    return re.sub(r'"\n\s*f?"', "", text)


def test_every_finding_is_explained():
    codes = set(re.findall(r'\b(?:Finding|Quirk)\(\s*"(\w+)"', source_text()))
    manual = "".join(map(prose, PAGES))
    assert len(codes) > 50
    assert {code for code in codes if f"`{code}`" not in manual} == set()


def test_troubleshooting_quotes_reasons_that_the_status_gives():
    page = prose(ROOT / "docs" / "troubleshooting.md")
    tables = "".join(re.findall(r"^\| The status reason.*?\n\n", page, re.MULTILINE | re.DOTALL))
    cells = "".join(re.findall(r"^\|(.*?)\|", tables, re.MULTILINE))
    reasons, source = re.findall(r"`(.*?)`", cells), source_text()
    assert len(reasons) > 20
    assert [reason for reason in reasons if reason not in source] == []
