"""The published workflow, run step by step on a user's project, with GitHub's part played here."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
import yaml
from browser import CHROMIUM, browser
from projects import Project

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")

WORKFLOW = Path(__file__).parents[1] / ".github/workflows/conformance.yml"
SHARDS = 2
SETTINGS = '[tool.opgauge]\npaths = ["tests"]\nplugins = ["toy"]\nworkers = 0\n'
TOY = """
    import numpy as np
    from opgauge import Target, register_target
    register_target(Target("toy", lambda graph: lambda x, y: (np.maximum(x, y),), "one op"))
"""
RULES = """
    from opgauge import Value, ops, pattern

    @pattern
    def twice(x: Value):
        return ops.negative(ops.negative(x))

    @twice.rewrite
    def cancel(x: Value):
        return ops.identity(x)
"""
TESTS = """
    import numpy as np, pytest
    from opgauge import check_op, check_pass
    from rules import cancel
    X = np.float32([1, -2, 3])

    def test_op():
        check_op(lambda x, y: np.maximum(x, y), [X, -X], gradients=False)

    def test_pass():
        check_pass(lambda x: -(-x), [X], test_passes=[cancel], target="reference", neighbours=0)
"""


class Site(SimpleHTTPRequestHandler):
    def do_GET(self):
        if Path(self.directory, "forbidden").exists():
            self.send_error(403)
        else:
            super().do_GET()

    def log_message(self, *_):
        pass


class GitHub:
    """Each job gets a folder of its own, and only artifacts go from one to another."""

    def __init__(self, home, repository, url):
        self.home, self.repository, self.jobs = home, repository, 0
        self.workflow = yaml.safe_load(WORKFLOW.read_text())
        tools = Project(home / "bin")
        for name, script in {"pip": "", "gh": f"echo {url}"}.items():
            tools.write(name, f"#!/bin/sh\n{script}\n").chmod(0o755)
        path = [tools.folder, Path(sys.executable).parent, os.environ["PATH"]]
        self.env = repository.env | self.workflow["env"] | {"TARGETS": "toy", "no_proxy": "*"}
        self.env |= {"PATH": os.pathsep.join(map(str, path)), "GITHUB_REF": "refs/heads/main"}

    def push(self):
        """Gives the names of the jobs that failed."""
        self.artifacts, self.written = {}, False
        failed = []
        for name, job in self.workflow["jobs"].items():
            for shard in range(1, SHARDS + 1) if "strategy" in job else [0]:
                if self.holds(job.get("if"), bool(failed)) and not self.run(job, shard):
                    failed.append(name)
        return failed

    def run(self, job, shard=0):
        self.jobs += 1
        self.work, temp = self.home / f"work{self.jobs}", self.home / f"temp{self.jobs}"
        self.work.mkdir()
        values = {"matrix.shard": shard, "strategy.job-total": SHARDS, "runner.temp": temp}
        values["github.token"] = "none"
        env = self.env | {"RUNNER_TEMP": str(temp), "GITHUB_STEP_SUMMARY": str(self.home / "md")}

        def filled(given):
            return {
                key: re.sub(r"\${{ (.*?) }}", lambda found: str(values[found[1]]), str(text))
                for key, text in given.items()
            }

        failed = False
        for step in job["steps"]:
            if not self.holds(step.get("if"), failed):
                continue
            if "uses" in step:
                self.act(re.match("actions/(.*)@", step["uses"])[1], filled(step.get("with", {})))
            else:
                command, own = ["bash", "-ec", step["run"]], filled(step.get("env", {}))
                failed |= bool(subprocess.call(command, cwd=self.work, env=env | own, timeout=300))
        return not failed

    def holds(self, condition, failed):
        terms = {
            "always()": True,
            "!cancelled()": True,
            "github.ref == 'refs/heads/main'": True,
            "needs.report.outputs.written == 'true'": self.written,
        }

        def value(term):
            file = re.fullmatch(r"hashFiles\('(.*)'\) != ''", term)
            return (self.work / file[1]).exists() if file else terms[term]

        return all(map(value, condition.strip("${} ").split(" && "))) if condition else not failed

    def act(self, action, given):
        if action == "checkout":
            shutil.copytree(self.repository.folder, self.work, dirs_exist_ok=True)
        elif action == "upload-artifact":
            self.artifacts[given["name"]] = self.work / given["path"]
        elif action == "download-artifact":
            for name, file in self.artifacts.items():
                if Path(name).match(given["pattern"]):
                    Path(given["path"], name).mkdir(parents=True)
                    shutil.copy(file, Path(given["path"], name))
        elif action == "upload-pages-artifact":
            self.written, self.pages = True, self.work / given["path"]
        elif action == "deploy-pages":
            shutil.rmtree(self.home / "site", ignore_errors=True)
            shutil.copytree(self.pages, self.home / "site")
        else:
            assert action == "setup-python"


@pytest.fixture
def github(tmp_path):
    repository = Project(tmp_path / "repository", toy=TOY, rules=RULES)
    repository.write("pyproject.toml", SETTINGS)
    repository.write("tests/test_it.py", TESTS)
    with HTTPServer(("127.0.0.1", 0), partial(Site, directory=tmp_path / "ci/site")) as server:
        threading.Thread(target=server.serve_forever).start()
        yield GitHub(tmp_path / "ci", repository, f"http://127.0.0.1:{server.server_port}/")
        server.shutdown()


def test_two_pushes_and_then_a_reproducer_in_another_checkout(github, tmp_path):
    repository, site = github.repository, github.home / "site"
    assert github.push() == []
    repository.write("toy.py", TOY.replace("np.maximum", "np.minimum"))
    repository.write("rules.py", RULES.replace("ops.identity", "ops.absolute"))
    assert github.push() == ["report"]
    published = json.loads((site / "results.json").read_text())
    assert [point["scores"] for point in published["history"]] == [{"toy": [2, 2]}]
    assert [record["since"]["number"] for record in published["records"]] == [2, 2]
    assert "2 regressed" in (github.home / "md").read_text("utf-8")

    (site / "forbidden").touch()
    github.written = False
    assert not github.run(github.workflow["jobs"]["report"]) and not github.written

    copied = {}
    with browser() as page:
        page.open(site / "index.html")
        for name, shown in {"test_op": ".program pre", "test_pass": ".before del"}.items():
            page.show(f"cases?case=test_it::{name}")
            assert re.search("maximum|negative", page.texts(shown)[0])
            assert re.search(r"%\w+ = float32\[", "".join(page.texts(".details pre"))), "the data"
            page.tab_to("Copy reproducer")
            page.press("Enter")
            copied[f"{name}_again"] = page.clipboard()

    # Nothing is left of the machines that ran it.
    shutil.rmtree(github.home)
    other = Project(repository.folder.rename(tmp_path / "elsewhere"), **copied)
    files = [f"{name}.py" for name in copied]
    output = other.call("pytest", *files, status=1)
    assert "2 failed" in output and output.count("AssertionError: wrong values") >= 2
    other.write("toy.py", TOY)
    other.write("rules.py", RULES)
    other.call("pytest", *files, status=0)
