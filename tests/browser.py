"""Headless Chromium, driven over a pair of pipes."""

import json
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
_KEYS = {"Tab": (9, ""), "Enter": (13, "\r"), "ArrowRight": (39, ""), "ArrowDown": (40, "")}


class Page:
    def __init__(self, process):
        self.process, self.buffer, self.session, self.events = process, b"", {}, []
        target = self.send("Target.createTarget", url="about:blank")
        self.session = self.send("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Network"):
            self.send(f"{domain}.enable")
        self.send("Emulation.setFocusEmulationEnabled", enabled=True)

    def send(self, method, **params):
        message = {"id": 1, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        while "id" not in (reply := self._receive()):
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def _receive(self):
        while b"\0" not in self.buffer:
            chunk = self.process.stdout.read(1 << 20)
            assert chunk, "the browser ended"
            self.buffer += chunk
        message, _, self.buffer = self.buffer.partition(b"\0")
        self.events.append(json.loads(message))
        return self.events[-1]

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def open(self, path):
        self.events.clear()
        self.send("Page.navigate", url=path.resolve().as_uri())
        while not self.seen("Page.loadEventFired"):
            self._receive()

    def evaluate(self, script):
        """The script's value, once the page has handled the events that it caused."""
        frame = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
        options = {"returnByValue": True, "awaitPromise": True}
        reply = self.send("Runtime.evaluate", expression=script, **options)
        assert "exceptionDetails" not in reply, reply
        self.send("Runtime.evaluate", expression=frame, awaitPromise=True)
        return reply["result"].get("value")

    def texts(self, selector):
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{found}.filter(e => e.checkVisibility()).map(e => e.textContent)")

    def press(self, *keys):
        for key in keys:
            code, text = _KEYS.get(key, (0, key))
            for kind, typed in (("keyDown", text), ("keyUp", "")):
                stroke = {"key": key, "windowsVirtualKeyCode": code, "text": typed}
                self.send("Input.dispatchKeyEvent", type=kind, **stroke)
        self.evaluate("0")

    def show(self, view):
        self.evaluate(f"location.hash = {json.dumps(view)}")

    def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.send("Emulation.setDeviceMetricsOverride", **size)

    def tab_to(self, text):
        """Presses Tab until the focus is on an element with this text."""
        focused = "document.activeElement.textContent"
        for _ in range(40):
            for kind in ("keyDown", "keyUp"):
                self.send("Input.dispatchKeyEvent", type=kind, key="Tab", windowsVirtualKeyCode=9)
            if self.send("Runtime.evaluate", expression=focused)["result"]["value"] == text:
                return
        raise AssertionError(f"Tab does not reach {text!r}")

    def clipboard(self):
        self.send("Browser.grantPermissions", permissions=["clipboardReadWrite"])
        text = self.evaluate("navigator.clipboard.readText()")
        self.send("Browser.resetPermissions")
        return text


@contextmanager
def browser():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        flags = ["--headless", "--remote-debugging-pipe", f"--user-data-dir={profile}"]
        # It opens only our own files, so it needs no network, and a container gives it no sandbox.
        flags += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        flags += ["--no-proxy-server", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage"]
        flags.append("--disable-ipc-flooding-protection")  # tests follow hundreds of links a second
        # Chromium reads descriptor 3 and writes 4.
        command = ["sh", "-c", f'exec "$@" 3<&0 4>&1 >{os.devnull} 2>&1', "sh", CHROMIUM, *flags]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        with subprocess.Popen(command, **pipes) as process:
            try:
                yield Page(process)
            finally:
                process.terminate()
