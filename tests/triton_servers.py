"""Starts Triton on loopback, and speaks its HTTP protocol."""

import contextlib
import importlib.util
import json
import os
import random
import socket
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np
from harness import TINFORGE

PYTRITON = importlib.util.find_spec("pytriton")
TYPES = {"FP32": np.float32, "FP64": np.float64, "INT64": np.int64, "BOOL": np.bool_}


def free_ports():
    """The first of three in a row."""
    while True:
        first = random.SystemRandom().randrange(20000, 30000)
        with contextlib.suppress(OSError), contextlib.ExitStack() as held:
            for port in range(first, first + 3):
                held.enter_context(socket.socket()).bind(("127.0.0.1", port))
            return first


class Refused(Exception):
    pass


class Server:
    def __init__(self, process, port):
        self.process, self.port = process, port

    def ask(self, path, content=None):
        data = None if content is None else json.dumps(content).encode()
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(f"http://127.0.0.1:{self.port}/v2/{path}", data, 60) as reply:
                return json.loads(reply.read() or "null")
        except urllib.error.HTTPError as error:
            raise Refused(error.read().decode()) from None

    def infer(self, model="model", **arrays):
        names = {np.dtype(kind): name for name, kind in TYPES.items()}
        inputs = [
            {"name": name, "shape": x.shape, "datatype": names[x.dtype], "data": x.ravel().tolist()}
            for name, x in arrays.items()
        ]
        return {
            one["name"]: np.array(one["data"], TYPES[one["datatype"]]).reshape(one["shape"])
            for one in self.ask(f"models/{model}/infer", {"inputs": inputs})["outputs"]
        }

    def statistics(self, model="model"):
        return self.ask(f"models/{model}/stats")["model_stats"][0]


@contextlib.contextmanager
def running(command, port, env=None):
    """Its messages go to server.log."""
    with open("server.log", "w") as log:
        process = subprocess.Popen(command, env=env, stdout=log, stderr=log)
    try:
        server, deadline = Server(process, port), time.monotonic() + 300
        while True:
            assert process.poll() is None, Path("server.log").read_text()
            assert time.monotonic() < deadline
            with contextlib.suppress(OSError, Refused):
                server.ask("health/live")
                break
            time.sleep(0.05)
        yield server
    finally:
        process.terminate()
        process.wait()


def serving(*arguments, program=TINFORGE, env=None):
    port = free_ports()
    return running([program, "serve", *arguments, "--port", str(port)], port, env)


def hosting(repository):
    """The server as its own users start it. It goes on if a model fails to load."""
    port = free_ports()
    command = [
        Path(PYTRITON.origin).parent / "tritonserver/bin/tritonserver",
        f"--model-repository={repository}",
        f"--backend-directory={TINFORGE.parent.parent / 'lib'}",
        "--exit-on-error=false",
        "--allow-grpc=false",
        "--allow-metrics=false",
        "--http-address=127.0.0.1",
        f"--http-port={port}",
    ]
    libraries = {"LD_LIBRARY_PATH": f"{os.environ['CONDA_PREFIX']}/lib"}
    return running(command, port, os.environ | libraries)
