"""Headless Chromium, through the few WebDriver commands that the tests need."""

import http.client
import json
import re
import subprocess
from contextlib import closing

from serving import PATIENCE, wait_until

ENTER, ESCAPE = "\ue007", "\ue00c"
# It resolves no name, so it reaches nothing but the server under test. Its own sandbox cannot start in a container.
FLAGS = [
    "--headless",
    "--no-sandbox",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--disable-dev-shm-usage",
    "--disable-gpu",
    # A microphone that beeps.
    "--use-fake-device-for-media-stream",
    "--use-fake-ui-for-media-stream",
]


class Browser:
    def __init__(self):
        self.driver = subprocess.Popen(["chromedriver", "--port=0"], stdout=subprocess.PIPE, text=True)
        self.port = next(int(m[1]) for line in self.driver.stdout if (m := re.search(r"fully on port (\d+)", line)))
        self.session = "/session"
        wanted = {"goog:chromeOptions": {"args": FLAGS}, "goog:loggingPrefs": {"browser": "ALL"}}
        self.session += "/" + self.command("", {"capabilities": {"alwaysMatch": wanted}})["sessionId"]

    def command(self, path, body=None, method="POST"):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)) as connection:
            connection.request(method, self.session + path, json.dumps(body or {}) if method == "POST" else None)
            response = connection.getresponse()
            value = json.load(response)["value"]
        assert response.status == 200, value
        return value

    def close(self):
        try:
            self.command("", method="DELETE")
        finally:
            self.driver.kill()
            self.driver.wait()

    def open(self, url):
        """Leaves the page before, and forgets its complaints."""
        self.command("/url", {"url": "about:blank"})
        self.complaints()
        self.command("/url", {"url": url})

    def run(self, script, *arguments):
        return self.command("/execute/sync", {"script": script, "args": arguments})

    def _element(self, selector):
        return "/element/" + self.command("/element", {"using": "css selector", "value": selector}).popitem()[1]

    def type(self, selector, keys):
        self.command(self._element(selector) + "/value", {"text": keys})

    def click(self, selector):
        self.command(self._element(selector) + "/click")

    def texts(self, selector):
        return self.run("return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)", selector)

    def ask(self, question):
        """Returns once the answer has ended."""
        before = len(self.texts(".user"))
        self.type("#message", question + ENTER)
        wait_until(lambda: len(self.texts('.assistant[aria-busy="false"]')) > before)

    def complaints(self):
        return [entry["message"] for entry in self.command("/se/log", {"type": "browser"})]
