"""The README and the guide, followed word for word with opgauge installed from a wheel.

A block whose first line is `# FILE` writes that file, adds to its end, or as a diff edits it. In a
console block, each command must exit as its comment says, and print the lines below it in order.
"""

import os
import re
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest
from installation import ROOT, build_wheel, copy_checkout, install, users_environment

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the pages use a POSIX shell")

GUIDE = ROOT / "docs/guide"
# The pages of one tour share a folder.
TOURS = ["rule suites publish", "op", "target", "tool", "onnx", "jit"]
IN_REPOSITORY = "## In this repository"


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    install(build_wheel(ROOT, folder / "dist"), folder / "venv")
    path = f"{folder / 'venv/bin'}{os.pathsep}{os.environ['PATH']}"
    return users_environment() | {"PATH": path, "PYTEST_XDIST_AUTO_NUM_WORKERS": "1"}


def page(name):
    return (GUIDE / f"{name}.md").read_text("utf-8")


def follow(text, folder, environment):
    """Gives the number of commands that ran."""
    environment, count = dict(environment), 0
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", text, re.M | re.S):
        if language == "console":
            for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.M):
                run(command, shown, folder, environment)
                count += 1
        elif language != "sh":
            name, at_end, body = re.fullmatch(r"(?s)# (\S+?)(, at the end)?\n(.*)", block).groups()
            path = folder / name
            path.parent.mkdir(exist_ok=True)
            before = path.read_text("utf-8") if at_end or language == "diff" else ""
            path.write_text(patched(before, body) if language == "diff" else before + body, "utf-8")
    return count


def patched(text, diff):
    lines = diff.splitlines(keepends=True)
    old, new = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
    assert text.count(old) == 1, old
    return text.replace(old, new)


def run(command, shown, folder, environment):
    if assignment := re.fullmatch(r"(\w+)='(.*)'", command):
        environment[assignment[1]] = assignment[2]
        return
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
    done = subprocess.run(command, shell=True, cwd=folder, env=environment, timeout=600, **pipes)
    status = int(command.partition("# exits with ")[2] or 0)
    assert done.returncode == status, f"$ {command}\n{done.stdout}"
    assert not (line := first_missing(shown, done.stdout)), f"$ {command}\n{line}\n{done.stdout}"


def first_missing(shown, output):
    lines = (" ".join(line.split()) for line in output.splitlines())
    for line in shown.splitlines():
        pattern = ".*".join(map(re.escape, " ".join(line.split()).split("...")))
        if not any(re.fullmatch(pattern.replace(r".*\ ", ".* ?"), found) for found in lines):
            return line
    return None


def test_shown_lines_must_all_be_there_in_order():
    assert first_missing("a ... d\ne", "x\na  b c d\ny\ne") is None
    assert first_missing("e\na ... d", "a b d\ne") == "a ... d"
    assert first_missing("1 passed", "1 passed, 1 failed") == "1 passed"


def test_every_page_is_on_a_tour():
    assert {path.stem for path in GUIDE.iterdir()} == {*" ".join(TOURS).split(), "torch"}


def test_the_readme(tmp_path, environment):
    assert follow((ROOT / "README.md").read_text("utf-8"), tmp_path, environment)


@pytest.mark.parametrize("tour", TOURS)
def test_a_tour(tmp_path, environment, tour):
    for name in tour.split():
        assert follow(page(name).partition(IN_REPOSITORY)[0], tmp_path, environment)


def test_the_torch_tour(tmp_path, environment):
    if (spec := find_spec("torch")) is None:
        pytest.skip("PyTorch is not installed")
    home = {"PYTHONPATH": str(Path(spec.origin).parents[1])}
    assert follow(page("torch"), tmp_path, environment | home)


def test_adding_an_op_to_this_repository(tmp_path, environment):
    copy = copy_checkout(tmp_path / "copy")
    steps = page("op").partition(IN_REPOSITORY)[2]
    assert follow(steps, copy, environment | {"PYTHONPATH": str(copy)})
