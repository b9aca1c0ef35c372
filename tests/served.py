"""The real server in a process of its own, on a free loopback port."""

import os
import re
import subprocess
import sys
import time

import httpx

TOKEN = "a-test-token"


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


class Server:
    def __init__(self, folder, log, token=TOKEN):
        self.folder, self.log = folder, log
        command = [sys.executable, "-m", "daga_fast", "serve", str(folder), "--port", "0"]
        with log.open("w") as output:
            environment = {**os.environ, "DAGA_FAST_TOKEN": token}
            self.process = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
        self.port = int(until(self._announced)[1])
        self.http = httpx.Client(
            base_url=f"http://127.0.0.1:{self.port}", timeout=120, trust_env=False
        )

    def _announced(self):
        assert self.process.poll() is None, self.log.read_text()
        return re.search(r"http://127.0.0.1:(\d+)\n", self.log.read_text())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.http.close()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def post(self, route, **body):
        return self.http.post(route, json=body, headers={"Authorization": f"Bearer {TOKEN}"})

    def ok(self, route, **body):
        response = self.post(route, **body)
        assert response.status_code == 200, response.text + self.log.read_text()
        return response.json()

    def top(self, *members, **more):
        return [row["item"] for row in self.ok("/recommend", members=members, **more)["items"]]

    def metric(self, name):
        return float(
            re.search(rf"(?m)^{re.escape(name)} (\S+)$", self.http.get("/metrics").text)[1]
        )
