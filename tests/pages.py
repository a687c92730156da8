"""Finds and runs the code in the documentation. CONTRIBUTING.md explains the markers.

As a program under the launcher, it runs every page's blocks for that number of ranks, in the folder that it is given.
"""

import doctest
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [path.relative_to(ROOT).as_posix() for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])]
_FENCE = re.compile(r"^(?:<!-- test: (.*) -->\n)?( *)```(.*)\n([\s\S]*?)^\2```$", re.MULTILINE)


@dataclass
class Block:
    page: str
    line: int  # that of the opening fence
    language: str
    marker: str
    code: str

    def __str__(self):
        return f"{self.page}:{self.line}"

    @property
    def ranks(self):
        launcher = re.match(r"# python -m fluvial.distributed.launch --nproc_per_node (\d+)", self.code)
        return int(launcher[1]) if launcher else 1

    @property
    def runs(self):
        may_download = os.environ.get("FLUVIAL_PRETRAINED", "0") != "0"
        return self.language in ("python", "pycon") and (
            not self.marker or (self.marker == "downloads" and may_download)
        )

    def run(self, names):
        path = str(ROOT / self.page)
        if self.language == "python":
            exec(compile("\n" * self.line + self.code, path, "exec"), names)  # so that tracebacks show the page's lines
            return
        session, report = doctest.DocTestParser().get_doctest(self.code, {}, self.page, path, self.line), []
        session.globs = names
        results = doctest.DocTestRunner(verbose=False).run(session, out=report.append, clear_globs=False)
        assert results.attempted and not results.failed, "".join(report)


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks_of(page):
    text = text_of(page)
    for match in _FENCE.finditer(text):
        marker, indent, language, code = match.groups("")
        code = re.sub(f"^{indent}", "", code, flags=re.MULTILINE)
        yield Block(page, text.count("\n", 0, match.start(3)) + 1, language, marker, code)


def run_page(page, ranks):
    """Runs the page's blocks for that many ranks, in one namespace, and returns them."""
    blocks, names = (
        [block for block in blocks_of(page) if block.runs and block.ranks == ranks],
        {"__name__": "__main__"},
    )
    for block in blocks:
        block.run(names)
    return blocks


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    for page in PAGES:
        for block in run_page(page, int(os.environ["WORLD_SIZE"])):
            os.write(1, f"ran {block}\n".encode())
