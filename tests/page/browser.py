"""Drives the headless Firefox that `tools/dev test` installs, through WebDriver."""

import http.client
import json
import os
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

BROWSER = os.environ.get("BATON_BROWSER")
needs_browser = pytest.mark.skipif(BROWSER is None, reason="only `tools/dev test` provides the browser")


class Tab:
    def __init__(self, port):
        self._port, self._session = port, "/session"
        options = {"binary": f"{BROWSER}/bin/FirefoxApp/firefox", "args": ["-headless"]}
        started = self.call("", capabilities={"alwaysMatch": {"moz:firefoxOptions": options}})
        self._session += f"/{started['sessionId']}"

    def call(self, path, method="POST", **body):
        with closing(http.client.HTTPConnection("127.0.0.1", self._port, timeout=120)) as connection:
            connection.request(method, self._session + path, json.dumps(body))
            reply = connection.getresponse()
            value = json.load(reply)["value"]
        assert reply.status == 200, value
        return value

    def open(self, file, width=1280):
        self.call("/window/rect", width=width, height=900)
        self.call("/url", url=file.as_uri())

    def evaluate(self, expression):
        return self.call("/execute/sync", script=f"return {expression}", args=[])


@contextmanager
def browser_tab(folder):
    command = [
        Path(BROWSER, "bin/geckodriver"),
        "--port",
        "0",
        "--websocket-port",
        "0",
        "--profile-root",
        folder,
    ]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"HOME": str(folder), "LD_LIBRARY_PATH": f"{BROWSER}/lib"},
    ) as driver:
        try:
            tab = Tab(int(driver.stdout.readline().rpartition(":")[2]))
            try:
                yield tab
            finally:
                tab.call("", "DELETE")
        finally:
            driver.kill()
