"""The documentation's code runs, and the commands, files and names that it mentions exist."""

import argparse
import operator
import re
import runpy
import shlex
import sys
import tomllib

import PIL.Image
import pytest

import fluvial as flow
from fluvial import cli
from fluvial.distributed.launcher import options as launcher
from tests.distributed.launching import launch
from tests.pages import PAGES, ROOT, blocks_of, run_page, text_of

BLOCKS = [block for page in PAGES for block in blocks_of(page)]
RUNNING = [block for block in BLOCKS if block.runs]
EXTRAS = tomllib.loads(text_of("pyproject.toml"))["project"]["optional-dependencies"]


def mentions(pattern, page):
    """What matches `pattern` between backticks."""
    return re.findall(f"`({pattern})`", text_of(page))


@pytest.fixture
def readers_folder(tmp_path, monkeypatch):
    """A working folder, with the files that the pages take a reader to have."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for name in "script.py", "train.py":
        (tmp_path / name).touch()
    for name in "cat.jpg", "photo.jpg", "photos/cats/1.jpg", "photos/dogs/1.jpg":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        PIL.Image.radial_gradient("L").convert("RGB").resize((64, 48)).save(tmp_path / name)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", sorted({block.page for block in RUNNING if block.ranks == 1}))
def test_the_python_runs(page, readers_folder):
    assert run_page(page, ranks=1)


@pytest.mark.parametrize("ranks", sorted({block.ranks for block in RUNNING} - {1}))
def test_the_python_for_several_ranks_runs(ranks, tmp_path):
    done = launch(ranks, "-m", "tests.pages", tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert all(done.stdout.count(f"ran {block}\n") == ranks for block in RUNNING if block.ranks == ranks)


@pytest.mark.parametrize("block", [block for block in BLOCKS if block.marker.startswith("quotes ")], ids=str)
def test_a_quotation_is_what_the_source_says(block):
    def squeezed(code):
        return " ".join(re.sub("  # .*", "", code).split())

    parts = re.split(r"^ *\.\.\.$", block.code, flags=re.MULTILINE)
    pattern = ".*?".join(re.escape(squeezed(part).removesuffix(",")) for part in parts)
    source = block.marker.removeprefix("quotes ")
    is_there = re.search(pattern, squeezed(text_of(source))) is not None
    assert is_there, f"{block} is not what {source} has"


def test_no_block_escapes_by_a_misspelling():
    assert {block.language for block in BLOCKS} <= {"python", "pycon", "sh", "text", "yaml", "json", "toml"}
    assert {block.marker.partition(" ")[0] for block in BLOCKS} <= {"", "downloads", "quotes"}
    assert sum(len(re.findall("^ *```", text_of(page), re.MULTILINE)) for page in PAGES) == 2 * len(BLOCKS)


class Parsed(BaseException):
    """Stops a program once it has read its arguments."""


def parsed_by(main):
    def stopping(parse):
        def parse_and_stop(*args, **kwargs):
            raise Parsed(parse(*args, **kwargs))

        return parse_and_stop

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Parsed) as stop:
        for name in "parse_args", "parse_intermixed_args":
            patch.setattr(argparse.ArgumentParser, name, stopping(getattr(argparse.ArgumentParser, name)))
        main()
    return stop.value.args[0]


def check_command(words):
    match words:
        case ["python", "-m", "fluvial.distributed.launch", *arguments]:
            options = launcher.parse(arguments)
            check_command(["python", *["-m"] * options.module, options.program, *options.arguments])
        case ["fluvial", *arguments] | ["python", "-m", "fluvial.cli", *arguments]:
            options = parsed_by(lambda: cli.main(arguments))
            if getattr(options, "config", "").startswith("examples/"):
                flow.trainer.load_config(ROOT / options.config, options.overrides)
        case ["python", script, *arguments] if script.startswith("examples/"):
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(sys, "argv", [script, *arguments])
                patch.syspath_prepend(ROOT / "examples")
                parsed_by(lambda: runpy.run_path(str(ROOT / script), run_name="__main__"))
        case ["python", script, *arguments] if "/" in script:
            assert all(f'"{flag}"' in text_of(script) for flag in arguments if flag.startswith("--"))


@pytest.mark.parametrize("page", PAGES)
def test_the_commands_are_accepted(page, readers_folder):
    scripts = (block.code.replace("\\\n", "") for block in blocks_of(page) if block.language == "sh")
    lines = [line for script in scripts for line in script.splitlines()]
    lines += mentions(r"(?:python (?:-m fluvial|\w+/)|fluvial \w+ )[^`]+", page)
    for line in lines:
        required = re.sub(r" \[.*?]", "", line).removeprefix(".venv/bin/")
        check_command([word for word in shlex.split(required, comments=True) if not re.match("[A-Z_]+=", word)])


@pytest.mark.parametrize("page", PAGES)
def test_the_files_and_extras_exist(page):
    text = text_of(page)
    paths = re.findall(r"(?<![\w/.])(?:benchmarks|conformance|examples|scripts|src|tests)/[\w/.-]*\w", text)
    assert [path for path in paths if not (ROOT / path).exists()] == []
    sources = mentions(r"\w+/[\w/]+\.py", page)
    assert [path for path in sources if not (ROOT / path).exists() and not any(ROOT.glob(f"src/**/{path}"))] == []
    extras = re.findall(r'(?:the extra\s+`|pip install "\.\[|scripts/setup )([\w,]+)', text, re.IGNORECASE)
    assert {extra for listed in extras for extra in listed.split(",")} <= EXTRAS.keys()


@pytest.mark.parametrize("page", PAGES)
def test_the_names_resolve(page):
    for name in re.findall(r"`flow\.([\w.]*\w)", text_of(page)):
        operator.attrgetter(name)(flow)


def test_the_readme_lists_every_page():
    assert [page for page in PAGES if page != "README.md" and f"]({page})" not in text_of("README.md")] == []
