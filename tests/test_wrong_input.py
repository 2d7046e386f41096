"""Wrong input to a command gets one message and status 2, and costs the user nothing."""

import errno
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from projects import Project
from sample_results import record, results

from opgauge.harness.cli import COMMANDS, main
from opgauge.reports.storage import dump_results

GRAPH = "graph g(%x: float32[4]) {\n  %y = negative(%x)\n  return %y\n}\n"
FILES = {
    "g.txt": GRAPH,
    "good.json": dump_results(results(record("m::a", seconds=1.5))),
    "empty": "",
    "m.onnx": "",
    "deep": "[" * 100_000,
    "exits.py": "raise SystemExit(7)",
    "raises.py": "def at_call(graph): return 1 / 0\ndef stops(graph): raise KeyboardInterrupt",
    "opgauge-report/results.json": "an earlier report",
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    project = Project(tmp_path, test_it="def test_it(): pass")
    for name, text in FILES.items():
        project.write(name, text)
    Path("endless.json").write_text(FILES["good.json"].replace("1.5", "1e999"))
    Path("binary").write_bytes(bytes(range(128, 256)))
    Path("folder").mkdir()
    with open("huge", "wb") as file:
        file.truncate(3 << 30)  # sparse
    yield project
    Path("huge").unlink()


def reports():
    return {path.name: path.read_text("utf-8") for path in Path("opgauge-report").iterdir()}


EARLIER = {"results.json": "an earlier report"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("rnu", "did you mean 'run'"),
        ("run -n -1", "-n: must be a whole number"),
        ("run -n 100000", "up to 1,024"),
        ("run --shard 3/2", "I from 1 to N"),
        ("run --seed -1", "0 or more, not '-1'"),
        ("run --timeout nan", "a number of seconds"),
        ("run --target ,", "one or more names"),
        ("run --out ''", "must be a path"),
        ("report", "required: RESULTS"),
        ("report gone", "gone: No such file"),
        ("report folder", "results.json: No such file"),
        ("report binary", "is not JSON"),
        ("report empty", "cut short"),
        ("report deep", "nests too deeply"),
        ("report huge", "over the limit of 1,024 MiB"),
        ("report endless.json", "'seconds' must be a finite number"),
        ("report good.json --baseline empty", "cut short"),
        ("report good.json --out empty/site", "empty is a file"),
        ("opt gone", "gone: No such file"),
        ("opt folder", "folder is a folder"),
        ("opt binary", "binary"),
        ("opt empty", "empty"),
        ("opt deep", "deep"),
        ("opt huge", "over the limit"),
        (f"opt {os.devnull}", "not a regular file"),
        ("opt g.txt --passes exits:f", "SystemExit: 7"),
        ("opt g.txt --pases CSE", "unrecognized arguments: --pases"),
        ("check g.txt --pass CSE --seed -1", "0 or more"),
        ("check g.txt --pass CSE --out empty", "empty is a file"),
        ("check g.txt --pass CSE --strict", "--strict is for an ONNX pass"),
        ("check --pass raises:at_call --all-equal", "needs a FILE"),
        ("check g.txt --pass raises.at_call", "as module:function or file.py:function"),
        ("check g.txt --pass raises:", "as module:function or file.py:function"),
        ("check g.txt --pass CSE --target raises:at_call", "must be a Target, not a function"),
        ("check g.txt --pass CSE --format stablehlo", "is for --command"),
        ("check g.txt --command 'cat {input}'", "with --format onnx or stablehlo"),
        ("check g.txt --command 'cat {input} > {output}' --format onnx", "no shell reads"),
        ("check g.txt --command 'cp {input} {out}' --format onnx", "but no {out}"),
        ("check m.onnx --pass CSE --dims N=2,N=3", "gives N two sizes"),
        ("fuzz --kind loops --target reference", "reference runs no loop"),
        ("fuzz --target mine", "goes as module:NAME"),
        ("fuzz --out empty", "empty is a file"),
        ("fuzz -n 100000", "from 1 to 1,024"),
        ("mutate --min-score nan", "from 0 to 100"),
        ("mutate --out empty", "empty is a file"),
        ("mutate --target cpus", "did you mean 'cpu'"),
    ],
)
def test_one_message(project, capsys, words, message):
    assert main(shlex.split(words)) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and reports() == EARLIER


@pytest.mark.parametrize("start", ["graph g() {", "<ir_version: 9>"])
@pytest.mark.parametrize(("encoding", "line"), [("utf-16", 1), ("cp1252", 2)])
def test_a_graph_file_that_is_not_utf8(project, capsys, start, encoding, line):
    Path("g.txt").write_text(f"{start}\n# café\n", encoding)
    assert main(["opt", "g.txt"]) == 2
    assert f"g.txt: line {line} is not UTF-8; save the file as UTF-8" in capsys.readouterr().err


@pytest.mark.parametrize("words", ["run", "report good.json", "opt g.txt", "fuzz", "mutate"])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"[tool]\nopgauge = {sede = 1}", "did you mean 'seed'"),
        (b'[tool.opgauge]\nout = "\\u0000"', "out must be a path"),
        (b"[tool.opgauge]\npaths = " + b"[" * 100_000, "nested too deeply"),
        ("[tool.opgauge]".encode("utf-16"), "save the file as UTF-8"),
    ],
    ids=["inline", "null", "deep", "utf-16"],
)
def test_bad_settings_stop_every_command(project, capsys, words, content, message):
    Path("pyproject.toml").write_bytes(content)
    assert main(words.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "pyproject.toml" in line and message in line and reports() == EARLIER


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--case nothing", "no case in . matches --case 'nothing'"),
        ("--known-failures huge", "over the limit of 16 MiB"),
        ("--known-failures folder", "folder: Is a directory"),
        ("--known-failures empty/known.toml --update-known-failures", "empty is a file"),
    ],
)
def test_a_run_that_cannot_start(project, words, message):
    output = project.run(".", "-n", 0, *words.split(), status=2)
    assert message in output and "Traceback" not in output and reports() == EARLIER


def test_a_plugin_that_fails_to_load(project, capsys):
    project.write("pyproject.toml", "[tool.opgauge]\nplugins = ['exits']")
    message = "cannot import 'exits', which [tool.opgauge] plugins names: SystemExit: 7"
    assert project.call("pytest", status=4).strip() == f"ERROR: {message}"
    assert main(["opt", "g.txt"]) == 2 and message in capsys.readouterr().err


def test_a_pass_that_raises_or_is_interrupted(project, capsys):
    assert main(["opt", "g.txt", "--passes", "raises:at_call"]) == 1
    assert "ZeroDivisionError" in capsys.readouterr().err
    assert main(["opt", "g.txt", "--passes", "raises:stops"]) == 130
    assert capsys.readouterr().err == "opgauge opt: interrupted\n"


def test_an_interruption_before_any_case_keeps_the_earlier_report(project):
    project.write("test_it.py", "raise KeyboardInterrupt")
    assert "are unchanged" in project.run(".", "-n", 0, status=130)
    assert reports() == EARLIER


def test_a_full_disk_replaces_no_file(project, capsys, monkeypatch):
    write = Path.write_text

    def full_at_the_page(path, *args, **options):
        if "report.html" in path.name:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, *args, **options)

    monkeypatch.setattr(Path, "write_text", full_at_the_page)
    assert main(["report", "good.json"]) == 2
    assert "report.html: No space left" in capsys.readouterr().err and reports() == EARLIER


@pytest.mark.skipif(os.name != "posix", reason="needs a pipe")
@pytest.mark.parametrize("words", ["run . -n 0", "report good.json"])
def test_a_closed_pipe_loses_no_report(project, words):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "opgauge", *words.split()]
    with open(writer, "wb") as closed:
        done = subprocess.run(command, env=project.env, stdout=closed, stderr=subprocess.PIPE)
    (line,) = done.stderr.decode().splitlines()
    assert done.returncode == 2 and "some output could not be written" in line
    assert [*project.states().values()] == ["pass"]


def test_help_loads_neither_pytest_nor_the_compiler():
    script = (
        "import sys; from opgauge.harness.cli import main\n"
        f"assert not any(main([name, '--help']) for name in {[*COMMANDS]})\n"
        "print(*sys.modules)"
    )
    words = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1]
    assert not {"numpy", "pytest", "jinja2", "opgauge.compiler"} & set(words.split())
