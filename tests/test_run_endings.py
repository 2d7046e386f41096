"""The state of a case that hangs, dies or has subtests, and what it leaves behind."""

import os
import select
import shlex
import signal
import sys
from contextlib import contextmanager
from xml.etree import ElementTree as ET

import jsonschema
import pytest
from projects import SCHEMA, Project

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def known_failures(project, name="opgauge-known-failures.toml", **states):
    entry = '[[failure]]\nselector = "*::{}"\nstate = "{}"\nreason = "why"\n'
    project.write(name, "".join(entry.format(*pair) for pair in states.items()))


def outcomes(project, out="opgauge-report"):
    return {name: (r["state"], "failed" in r) for name, r in project.records(out).items()}


@contextmanager
def no_process_outlives(folder):
    """Gives a pipe that the project's processes hold open, and checks that all let go of it."""
    os.mkfifo(folder / "held")
    with open(os.open(folder / "held", os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as pipe:
        os.close(os.open(folder / "held", os.O_WRONLY))
        yield
        assert select.select([pipe], [], [], 20)[0] and pipe.read() == b""


def test_a_case_with_subtests_has_the_gravest_of_their_states(tmp_path):
    source = """
        import unittest, pytest
        from opgauge.errors import UnsupportedError
        pytestmark = pytest.mark.opgauge(optional=True)
        def do(letter):
            if letter == "s": pytest.skip("not now")
            if letter == "u": raise UnsupportedError("no such op")
            if letter == "e": raise KeyError("lost")
            assert letter != "w", "off by one"
        def each(subtests, letters):
            for letter in letters:
                with subtests.test(letter): do(letter)
        @pytest.mark.parametrize("letters", ["uu", "up", "pu", "ss", "sp", "uwp", "ew", "we"])
        def test_new(subtests, letters): each(subtests, letters)
        @pytest.mark.parametrize("letters", ["pw", "wp", "uw", "ew", "pp", "pe"])
        def test_known(subtests, letters): each(subtests, letters)
        @pytest.fixture
        def afterwards(subtests):
            yield
            each(subtests, "wp")
        def test_teardown(afterwards): pass
        class TestOld(unittest.TestCase):
            def test_unittest(self):
                for letter in "pwp":
                    with self.subTest(letter): do(letter)
    """
    project = Project(tmp_path, test_parts=source)
    known_failures(project, test_known="wrong", test_unittest="wrong")
    output = project.run(".", "-n", 1, status=1)
    new = {
        ("unsupported", False): ["uu", "up", "pu"],
        ("not run", False): ["ss"],
        ("pass", False): ["sp"],
        ("wrong", True): ["uwp", "ew", "we"],
    }
    assert outcomes(project) == {
        **{f"test_new[{name}]": outcome for outcome, names in new.items() for name in names},
        **{f"test_known[{name}]": ("known failure", False) for name in ("pw", "wp", "uw", "ew")},
        "test_known[pp]": ("pass", True),
        "test_known[pe]": ("error", True),
        "test_teardown": ("wrong", True),
        "test_unittest": ("known failure", False),
    }
    assert "off by one" in project.records()["test_new[ew]"]["message"]
    assert "FAILED test_parts.py::test_known[pe" in output
    project.call("pytest", "-k", "unittest or (test_known and w-) or uu", status=0)


@pytest.mark.parametrize(
    "options",
    [
        "--timeout 1 -o faulthandler_timeout=0.2",
        "-o faulthandler_timeout=1 -o faulthandler_exit_on_timeout=true",
        pytest.param("-p pytest_timeout -o timeout=1 --timeout-method=signal", marks=posix_only),
        "-p pytest_timeout -o timeout=1 --timeout-method=thread",
    ],
)
def test_a_hang_is_a_timeout_whoever_stops_it(tmp_path, options):
    source = """
        import pytest, time
        def test_hangs(): time.sleep(30)
        def test_fails(): pytest.fail("Timeout (>1.0s) from pytest-timeout.")
    """
    project = Project(tmp_path, test_it=source)
    project.run(".", "-n", 1, *options.split(), status=1)
    assert project.states() == {"test_hangs": "timeout", "test_fails": "wrong"}


@posix_only
def test_a_case_that_is_stopped_takes_its_children_along(tmp_path):
    source = """
        import faulthandler, os, subprocess, sys, time
        def start(**options):
            with open("held", "wb") as held:
                subprocess.Popen(["sh", "-c", "sleep 60 & sleep 60"], stdout=held, **options)
                if not os.fork():
                    time.sleep(60)
                    os._exit(0)
        def test_hangs():
            start(start_new_session=sys.platform == "linux")
            faulthandler.cancel_dump_traceback_later()
            time.sleep(60)
        def test_dies():
            start()
            os.abort()
        def test_waits_for_every_child():
            try: os.wait()
            except ChildProcessError: pass
    """
    project = Project(tmp_path, test_it=source)
    with no_process_outlives(tmp_path):
        project.run(".", "-n", 1, "--timeout", 2, status=1)
    assert list(project.states().values()) == ["crash", "timeout", "pass"]
    records = project.records()
    assert "in test_hangs" in records["test_hangs"]["traceback"]
    assert all(record.get("seconds", 0) < 30 for record in records.values())


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux signals the end of a pipe so")
def test_killing_a_run_ends_its_workers(tmp_path):
    source = """
        import ctypes, os, signal
        def test_it():
            held = open("held", "wb")
            os.killpg(os.getpgid(os.getppid()), signal.SIGKILL)
            ctypes.PyDLL(None).sleep(60)
    """
    project = Project(tmp_path, test_it=source)
    with (
        no_process_outlives(tmp_path),
        project.start("opgauge", "run", ".", "-n", 1, start_new_session=True) as process,
    ):
        assert process.wait(60) == -signal.SIGKILL


@posix_only
def test_forked_cases_and_what_a_dead_case_had_begun_to_check(tmp_path):
    source = """
        import os, time, pytest
        from opgauge.harness.context import current_case
        @pytest.fixture(autouse=True)
        def checking():
            current_case().record("op", op="exp", dtype="float16")
            current_case().record("pass", passes=["Fold"])
        def test_passes(): pass
        def test_wrong(): assert False
        def test_hangs(): time.sleep(60)
        def test_dies(): os.abort()
        def test_known(): os.abort()
    """
    # pytest-forked 1.7.5 cannot send any report of pytest 9.2, whose ids are objects.
    repair = """
        import pytest_forked
        def send(report, plain=pytest_forked.serialize_report):
            fields = {key: value for key, value in plain(report).items() if key != "_id"}
            return {**fields, "nodeid": report.nodeid}
        pytest_forked.serialize_report = send
    """
    project = Project(tmp_path, test_it=source, conftest=repair)
    known_failures(project, test_known="crash")
    for options in ([], ["-p", "pytest_forked", "--forked"]):
        output = project.run(".", "-n", 1, "--timeout", 2, *options, status=1)
        assert "3 failed, 1 passed, 1 xfailed" in output
        assert project.states() == {
            "test_passes": "pass",
            "test_wrong": "wrong",
            "test_hangs": "timeout",
            "test_dies": "crash",
            "test_known": "known failure",
        }
        for record in project.records().values():
            assert (record["op"], record["dtype"]) == ("exp", "float16")
            assert record["checks"][1:] == [{"kind": "pass", "passes": ["Fold"]}]


def test_a_hang_on_import_ends_the_run(tmp_path):
    impatient = "from opgauge.harness.plugin import worker; worker.IMPORT_SECONDS = 0"
    project = Project(tmp_path, conftest=impatient, test_slow="import time; time.sleep(60)")
    project.run(".", "-n", 1, "--timeout", 1, status=1)
    (problem,) = project.results()["problems"]
    assert "past the time limit" in problem and "test_slow.py" in problem


def test_a_rerun_keeps_the_options_that_made_a_case_fail(tmp_path):
    source = """
        import time, warnings
        def test_slow(): time.sleep(30)
        def test_fixed(): pass
        def test_warns(): warnings.warn("old")
    """
    secret = "def pytest_addoption(parser): parser.addoption('--token')"
    project = Project(tmp_path, test_it=source, conftest=secret)
    known_failures(project, "ci/known.toml", test_fixed="wrong")
    options = ["--timeout", 1, "--known-failures", tmp_path / "ci/known.toml", "--seed", 3]
    project.run(".", "-n", 1, *options, "-W", "error::UserWarning", "--token=hush", status=1)
    jsonschema.validate(project.results(), SCHEMA)
    first, again = outcomes(project), {}
    for failure in ET.parse(tmp_path / "opgauge-report/junit.xml").iterfind(".//testcase/*"):
        command = failure.text.rpartition("\n$ ")[2]
        assert "--seed 3" in command and "hush" not in command and str(tmp_path) not in command
        project.call(*shlex.split(command), "-n", int("slow" in command), status=1)
        again |= outcomes(project, "opgauge-report/rerun")
    assert again == first and len(first) == 3
