"""MkDocs' hooks. They add the pages that are not in docs/, and make the repository's links work on the site."""

from __future__ import annotations

import functools
import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

from scripts.website.reference import Reference

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
API = "api"
FROM_ROOT = {ROOT / "README.md": "index.md", ROOT / "CONTRIBUTING.md": "contributing.md"}

LINK = re.compile(r"(?<=]\()(?!\w+:)[^)#\s]+")
# Code blocks, headings and links are matched only to be passed over.
NAME = re.compile(r"^```[\s\S]*?^```|^#.*|\[[^]\n]*]\(|`(?:flow|fluvial)\.([\w.]+)(?:\(\))?`", re.MULTILINE)

reference = functools.cache(Reference)


def on_config(config: MkDocsConfig) -> None:
    (section,) = (entry["API reference"] for entry in config.nav if "API reference" in entry)
    section += reference().navigation(API)


def on_files(files: Files, config: MkDocsConfig) -> None:
    for path, name in FROM_ROOT.items():
        files.append(File.generated(config, name, abs_src_path=str(path)))
    for name, text in reference().pages():
        files.append(File.generated(config, f"{API}/{name}", content=text))
    pages = [*FROM_ROOT, *DOCS.glob("*.md")]
    linked = {(page.parent / target).resolve() for page in pages for target in LINK.findall(page.read_text("utf-8"))}
    for path in sorted(linked - FROM_ROOT.keys()):
        if path.is_file() and not path.is_relative_to(DOCS):
            files.append(
                File.generated(config, _on_site(path), content=_listing(path), inclusion=InclusionLevel.NOT_IN_NAV)
            )


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    if page.file.abs_src_path is None:  # generated, with the site's own links
        return markdown
    folder = Path(page.file.abs_src_path).parent
    markdown = LINK.sub(lambda target: _on_site((folder / target[0]).resolve()), markdown)
    return NAME.sub(_linked_to_reference, markdown)


def _on_site(path: Path) -> str:
    """The place on the site of one of the repository's files."""
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    return FROM_ROOT.get(path) or f"source/{os.path.relpath(path, ROOT)}.md"


def _listing(path: Path) -> str:
    code = f"````{path.suffix.lstrip('.')}\n{path.read_text('utf-8')}````"
    return f"---\nsearch: {{exclude: true}}\n---\n\n# {path.relative_to(ROOT)}\n\n{code}\n"


def _linked_to_reference(match: re.Match[str]) -> str:
    address = match[1] and reference().address(f"fluvial.{match[1]}")
    return f"[{match[0]}]({API}/{address})" if address else match[0]
