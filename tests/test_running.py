"""`opgauge run` and the pytest plugin, used as a project would use them."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from xml.etree import ElementTree as ET

import jsonschema
import pytest
from projects import SCHEMA, Project

from opgauge.errors import OpgaugeError
from opgauge.harness.cli import main
from opgauge.harness.plugin.settings import load_settings

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs the C library and signals")

FIVE = """
    import ctypes, pytest
    def test_passes(): pass
    def test_wrong(): assert 1 == 2
    def test_segfaults(): ctypes.string_at(0)
    @pytest.mark.opgauge(timeout=1)
    def test_hangs(): ctypes.PyDLL(None).sleep(100)  # PyDLL keeps the GIL
    @pytest.mark.skip("not today")
    def test_skipped(): pass
"""
FIVE_STATES = {
    "test_passes": "pass",
    "test_wrong": "wrong",
    "test_segfaults": "crash",
    "test_hangs": "timeout",
    "test_skipped": "not run",
}


@posix_only
@pytest.mark.parametrize("workers", [1, 2])
def test_each_way_to_end_costs_one_case(tmp_path, workers):
    project = Project(tmp_path, test_five=FIVE)
    project.run("test_five.py", "-n", workers, status=1)
    jsonschema.validate(project.results(), SCHEMA)
    assert len(project.results()["records"]) == 5
    assert project.states() == FIVE_STATES
    records = project.records()
    assert "Segmentation fault" in records["test_segfaults"]["message"]
    assert "in test_hangs" in records["test_hangs"]["traceback"]
    assert records["test_skipped"]["message"] == "not today"
    (run,) = project.results()["runs"]
    assert run["versions"]["numpy"] and "cores" in run["hardware"][0]


@posix_only
def test_remote_workers_behind_a_proxy(tmp_path):
    project = Project(tmp_path, test_five=FIVE)
    # As on another machine, the controller cannot read why the hanging case's worker ended.
    hidden = """
        import os
        def pytest_runtest_setup(item):
            if "hangs" in item.name:
                os.remove(item.config.workerinput["opgauge_dump"])
    """
    project.write("conftest.py", hidden)
    # This stands in for ssh, whose last argument is a command for the other machine's shell.
    ssh = project.write("bin/ssh", '#!/bin/sh\nfor last; do :; done\ncd /; exec sh -c "$last"')
    ssh.chmod(0o755)
    project.env["PATH"] = f"{tmp_path / 'bin'}:{project.env['PATH']}"
    gateway = f"id=far//ssh=other//execmodel=thread//python={sys.executable}//chdir={tmp_path}"
    project.run("test_five.py", "--px", gateway, "--tx", "2*popen//via=far", status=1)
    assert project.states() == FIVE_STATES


def test_more_crashes_than_xdist_allows(tmp_path):
    source = """
        import os, pytest
        @pytest.mark.parametrize("n", range(5))
        def test_aborts(n): os.abort() if n % 2 else os._exit(0)
        def test_last(): pass
    """
    project = Project(tmp_path, test_many=source)
    # Plain pytest gets a worker too. loadfile would hand the crashed case out again for ever.
    project.call("pytest", "--opgauge-report", "out", "--dist=loadfile", status=1)
    crashes = {f"test_aborts[{n}]": "crash" for n in range(5)}
    assert project.states("out") == {**crashes, "test_last": "pass"}


@posix_only
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_a_report(tmp_path, stop):
    source = """
        import time
        def test_1(): pass
        def test_2(): time.sleep(100)
        def test_3(): pass
    """
    announce = """
        import os, pathlib
        def pytest_runtest_logstart(nodeid):
            if "test_2" in nodeid and "PYTEST_XDIST_WORKER" not in os.environ:
                pathlib.Path("started").touch()
    """
    project = Project(tmp_path, test_slow=source, conftest=announce)
    # A shell's background job ignores Ctrl-C, and its children would inherit that.
    options = {
        "start_new_session": True,
        "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    }
    with project.start("opgauge", "run", ".", "-n", 1, **options) as process:
        try:
            while not (tmp_path / "started").exists() and process.poll() is None:
                time.sleep(0.05)
            os.killpg(process.pid, stop)
            output, _ = process.communicate(timeout=60)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == 130, output
    jsonschema.validate(project.results(), SCHEMA)
    assert project.states() == {"test_1": "pass", "test_2": "not run", "test_3": "not run"}
    assert project.results()["problems"] == ["the run was interrupted"]


def test_states_of_broken_modules_fixtures_and_messages(tmp_path):
    source = r"""
        import pytest
        from opgauge.errors import UnsupportedError
        from opgauge.harness.context import current_case
        class Inconclusive(AssertionError): pass
        @pytest.fixture
        def bad_setup(): raise AssertionError("in setup")
        @pytest.fixture
        def bad_teardown():
            yield
            raise OSError("in teardown")
        def test_setup(bad_setup): pass
        def test_teardown(bad_teardown): pass
        def test_raises(): raise KeyError("lost")
        def test_exits(): raise SystemExit(3)
        def test_unsure(): raise Inconclusive("cannot tell")
        def test_lacking(): raise UnsupportedError("no such op")
        @pytest.mark.opgauge(optional=True)
        def test_optional(): raise UnsupportedError("no such op")
        @pytest.mark.xfail(reason="later")
        def test_xfail(): assert False
        @pytest.mark.opgauge(onec=True)
        def test_typo(): pass
        def test_subtests(subtests):
            for n in range(2):
                with subtests.test(n=n): assert n
        def test_surrogate(): raise ValueError("a\udc80b")
        def test_odd_data(): current_case().record("mine", used=float("inf"), set={2, 1}, at=...)
    """
    project = Project(tmp_path, test_states=source, test_broken="import nowhere")
    project.write("test_optional_module.py", "import pytest; pytest.importorskip('nowhere')")
    project.run(".", "-n", 1, status=1)
    jsonschema.validate(project.results(), SCHEMA)
    records = project.records()
    assert {name: (r["state"], "failed" in r) for name, r in records.items()} == {
        **dict.fromkeys(["test_setup", "test_teardown", "test_raises"], ("error", True)),
        **dict.fromkeys(["test_exits", "test_typo", "test_surrogate"], ("error", True)),
        "test_broken": ("error", True),
        "test_unsure": ("inconclusive", True),
        "test_lacking": ("unsupported", True),
        "test_optional": ("unsupported", False),
        "test_xfail": ("known failure", False),
        "test_subtests": ("wrong", True),
        "test_odd_data": ("pass", False),
        "test_optional_module": ("not run", False),
    }
    assert "No module named 'nowhere'" in records["test_broken"]["message"]
    assert "did you mean 'once'" in records["test_typo"]["message"]
    (check,) = records["test_odd_data"]["checks"]
    assert check == {"kind": "mine", "used": "inf", "set": [1, 2], "at": "Ellipsis"}


def test_a_crash_on_import_ends_the_run(tmp_path):
    project = Project(tmp_path, test_fatal="import os; os.abort()")
    project.run(".", "-n", 1, status=1)
    (problem,) = project.results()["problems"]
    assert "died collecting" in problem and "test_fatal.py" in problem


def test_pytest_options_and_the_rerun_command(tmp_path):
    source = """
        import pytest
        def test_a(): pass
        @pytest.mark.parametrize("text", ["it's a*b $HOME", "it's aXb $HOME"])
        def test_b(text): assert "X" in text
    """
    project = Project(tmp_path, test_some=source)
    wrong = {"test_b[it's a*b $HOME]": "wrong"}
    project.run(".", "-n", 1, "-x", status=1)
    assert project.states() == {"test_a": "pass", **wrong, "test_b[it's aXb $HOME]": "not run"}
    failure = ET.parse(tmp_path / "opgauge-report/junit.xml").find(".//failure")
    project.call(*shlex.split(failure.text.rpartition("\n$ ")[2]), "-n", 0, status=1)
    assert project.states("opgauge-report/rerun") == wrong
    project.run(".", "-n", 0, "--lf", status=1)
    assert project.states() == wrong
    project.run(".", "-n", 0, "-k", "nothing", status=2)
    assert project.states() == wrong


def test_merged_shards_equal_a_serial_run(tmp_path, monkeypatch):
    source = """
        import pytest
        from opgauge.harness.context import current_case
        @pytest.mark.parametrize("n", range(2))
        def test_draws(n):
            current_case().record("drawn", seed=current_case().next_seed())
            assert n
    """
    gone = "import pytest; pytest.importorskip('nowhere')"
    project = Project(tmp_path, test_draws=source, test_gone=gone)
    project.run(".", "-n", 0, "--seed", 7, "--out", "serial", status=1)
    for number, status in [(1, 1), (2, 0), (3, 0)]:  # the last has no case
        words = ["--seed", 7, "--shard", f"{number}/3", "--out", number]
        project.run(".", "-n", 0, *words, status=status)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    assert main(["report", "3", "1/results.json", "2", "--out", "merged"]) == 1
    merged, serial = (
        [{**record, "seconds": 0} for record in project.results(out)["records"]]
        for out in ("merged", "serial")
    )
    assert merged == serial and len(serial) == 3


def test_known_failures_feed_pytest_and_the_table(tmp_path):
    source = """
        import os
        def test_wrong(): assert False
        def test_crashes(): os.abort()
        def test_fixed(): pass
        def test_worse(): raise KeyError("now it raises")
    """
    project = Project(tmp_path, test_known=source, test_other="def test_it(): assert False")
    expected = {"wrong": "wrong", "crashes": "crash", "fixed": "wrong", "worse": "wrong"}
    entries = {f"test_known::test_{name}": state for name, state in expected.items()}
    entries |= {"test_known::test_renamed": "wrong", "test_other::*": "wrong"}
    listing = "# ours\n" + "".join(
        f'[[failure]]\nselector = "{selector}"\nstate = "{state}"\nreason = "why"\n'
        for selector, state in entries.items()
    )
    known = project.write("opgauge-known-failures.toml", listing)
    output = project.run("test_known.py", "-n", 1, "--update-known-failures", "-rx", status=0)
    assert "2 failed, 2 xfailed" in output and "1 added, 3 removed" in output
    assert {name: (r["state"], "failed" in r) for name, r in project.records().items()} == {
        "test_wrong": ("known failure", False),
        "test_crashes": ("known failure", False),
        "test_fixed": ("pass", True),
        "test_worse": ("error", True),
    }
    assert known.read_text().startswith("# ours\n")
    # With no worker to lose, the known crash is not run.
    assert "1 passed, 4 xfailed" in project.call("pytest", status=0)
    known.write_text(
        known.read_text()
        + listing[listing.index('[[failure]]\nselector = "test_known::test_ren') :]
    )
    output = project.call("pytest", "test_known.py", "-k", "wrong", status=1)
    assert re.findall("'(.*)' matches no case", output) == ["test_known::test_renamed"]


def test_one_entry_covers_a_cause_until_none_of_its_cases_fails(tmp_path):
    source = """
        import os, pytest
        BROKEN = os.path.exists("broken")
        def test_int64(): assert not BROKEN
        def test_float64(): 1 / (not BROKEN)
        def test_small_int64(): pass
        @pytest.mark.opgauge(targets=["xla"])
        def test_other_int64(): pass
    """
    project, broken = Project(tmp_path, test_wide=source), tmp_path / "broken"
    entry = '[[failure]]\nselector = ["*int64", "*float64"]\nreason = "32 bits"\nstate = '
    known = project.write("opgauge-known-failures.toml", entry + '["pass", "wrong", "error"]')
    broken.touch()
    assert "1 of 3 passed, 0 failed" in project.run(".", "-n", 0, status=0)
    assert project.records()["test_float64"]["known"] == {"state": "error", "reason": "32 bits"}
    broken.unlink()
    for n in (1, 2):  # neither sees all of its cases
        project.run(".", "-n", 0, "--shard", f"{n}/2", "--out", n, status=0)
    assert "none of its cases fails" in project.call("opgauge", "report", 1, 2, status=1)
    assert "none of its cases fails" in project.call("pytest", status=1)
    project.run(".", "-n", 0, "--update-known-failures", status=0)
    assert "int64" not in known.read_text()


def test_a_projects_classes_targets_and_settings(tmp_path):
    targets = """
        from opgauge import Target, compile, register_target
        from opgauge.errors import UnsupportedError
        def build(graph):
            if "exp" in graph.op_counts():
                raise UnsupportedError("toy has no exp")
            return compile(graph, target="reference")
        register_target(Target("toy", build, "a simulator", slow=True))
    """
    source = """
        import pytest
        from opgauge import OpTest, PassTest
        class Unary(OpTest):
            def build_program(self, builder, target):
                x = builder.create_input(self.dtype, [3], "x")
                return [x], [getattr(builder, self.op)(x)]
            @pytest.mark.parametrize("dtype", ["float32", "float64"])
            @pytest.mark.parametrize("op", ["negative", "exp"])
            def test(self, op, dtype):
                self.op, self.dtype = op, dtype
                self.check_outputs()
        class Cleanup(PassTest):
            def build_program(self, builder, target):
                x = builder.create_input("float32", [3], "x")
                return [x], [-builder.identity(x)]
            def test(self): self.check_pass_outputs(1, ["RemoveIdentity"], [])
        @pytest.mark.opgauge(once=True, targets=["toy"])
        def test_once(opgauge_target): assert opgauge_target == "toy"
        @pytest.mark.opgauge(targets=["reference"])
        def test_only(opgauge_target, pytestconfig):
            assert (opgauge_target, pytestconfig.option.opgauge_seed) == ("reference", 5)
        @pytest.mark.opgauge(sample="group")
        @pytest.mark.parametrize("n", range(2))
        def test_group(n): pass
    """
    project = Project(tmp_path, toy_target=targets, **{"checks/test_mine": source})
    settings = """
        [tool.opgauge]
        targets = ["reference", "toy"]
        plugins = ["toy_target"]
        paths = ["checks"]
        out = "site"
        workers = 0
        seed = 5
    """
    project.write("pyproject.toml", "\ufeff" + settings.replace("\n", "\r\n"))
    (tmp_path / "toy").mkdir()  # the value of -k is not a path, even where one has its name
    output = project.run("-k", "test_", "--deselect", "toy", status=0)
    results = project.results("site")
    jsonschema.validate(results, SCHEMA)
    assert results["seed"] == 5
    states = {
        (r["id"].removeprefix("test_mine::"), r["target"]): r["state"] for r in results["records"]
    }
    assert {name: state for (name, target), state in states.items() if target == "toy"} == {
        "Unary::test[negative-float32]": "pass",
        "Unary::test[negative-float64]": "not run",
        "Unary::test[exp-float32]": "unsupported",
        "Unary::test[exp-float64]": "not run",
        "Cleanup::test": "pass",
        "test_once": "pass",
        "test_only": "not run",
        "test_group[0]": "pass",
        "test_group[1]": "not run",
    }
    assert [state for key, state in states.items() if key[1] == "reference"] == ["pass"] * 8
    assert re.search(r"RemoveIdentity +Cleanup::test .* 2 → 1 +1 identity ", output)
    assert re.search(r"exp +unsupported +not run", output) and "toy has no exp" in output
    assert re.search(r"\ntoy +8 .* a simulator", output)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("gone.py", "not found: gone.py"),
        ("--shard 1/2 -k nothing", "deselected"),
        ("--shard 0/2", "I from 1 to N"),
        ("--known-failures gone.toml", "there is no known-failures file"),
        ("--target cpu,xla -n 1", "'xla' is not installed (no jax); add it with: pip install"),
        ("--out test_it.py/out", "test_it.py is a file"),
    ],
)
def test_misuse_runs_nothing(tmp_path, words, message):
    project = Project(tmp_path, test_it="def test_it(): pass", jax="raise ImportError('no jax')")
    assert message in project.run(".", "-n", 0, *words.split(), status=2)
    assert not (tmp_path / "opgauge-report").exists()


@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_settings_read_the_same_however_saved(tmp_path, mark):
    text = mark + '[tool.opgauge]\r\ntimeout = 2.5\r\nknown-failures = "ci/known.toml"\r\n'
    (tmp_path / "pyproject.toml").write_bytes(text.encode())
    settings = load_settings(tmp_path / "deep" / "inside")
    assert (settings.timeout, settings.known_failures) == (2.5, tmp_path / "ci/known.toml")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('target = ["cpu"]', "did you mean 'targets'"),
        ('targets = "cpu"', "targets must be a list"),
        ("timeout = nan", "timeout must be a number"),
        ("seed = true", "seed must be a whole number"),
        ("seed = ", "line 2"),
    ],
)
def test_bad_settings(tmp_path, line, message):
    (tmp_path / "pyproject.toml").write_text(f"[tool.opgauge]\n{line}\n")
    with pytest.raises(OpgaugeError, match=message):
        load_settings(tmp_path)


def test_a_target_given_by_its_place_reruns_and_reproduces(tmp_path):
    mine = """
        from opgauge import Target
        TARGET = Target("mine", lambda graph: lambda x: (x.copy(),))
    """
    test = """
        from opgauge import OpTest
        class TestNegative(OpTest):
            def build_program(self, builder, target):
                return [x := builder.create_input("float32", [3])], [-x]
            def test_it(self):
                self.check_outputs(reproducers="found")
    """
    project = Project(tmp_path, mine=mine, test_negative=test)
    project.run("test_negative.py", "--target", "mine:TARGET", "-n", 1, status=1)
    assert project.states() == {"test_it": "wrong"}
    assert "--target mine:TARGET" in (tmp_path / "opgauge-report/report.md").read_text("utf-8")
    assert "is wrong in 1 of 1 elements" in project.call("pytest", "found", status=1)


def test_other_runs_load_almost_nothing(tmp_path):
    source = """
        import sys
        def test_it():
            ours = {name.removeprefix("opgauge.") for name in sys.modules if "opgauge" in name}
            light = {f"harness.plugin.{name}" for name in ("hooks", "options", "settings")}
            assert ours == {"opgauge", "errors", "harness", "harness.plugin", *light}
            assert "numpy" not in sys.modules
    """
    Project(tmp_path, test_plain=source).call("pytest", status=0)


def test_reporting_needs_no_compiler():
    script = "import sys, opgauge.harness.cli, opgauge.harness.cli.report; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "pytest", "opgauge.compiler"} & set(loaded)
