"""Loads `tinforge serve` with 64 clients of tritonclient, checks each answer, and times them.

Needs nvidia-pytriton. MODEL is an export of a text encoder, such as Xenova/all-MiniLM-L6-v2.
"""

import argparse
import asyncio
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tritonclient.grpc.aio as grpc
import tritonclient.http.aio as http

sys.path.append(str(Path(__file__).resolve().parent.parent))

from harness import dense_model, outputs, random_floats, report
from triton_servers import serving

CLIENTS = 64
BATCH = 32
TOKENS = 32


async def load(protocol, port, inputs, output, expected, count):
    """Each client sends its own row of the inputs. Returns the latencies and the seconds in all."""
    latencies = []

    async def ask(client, row):
        tensors = []
        for name, array in inputs.items():
            kind = {"i": "INT64", "f": "FP32"}[array.dtype.kind]
            tensors.append(protocol.InferInput(name, [1, *array.shape[1:]], kind))
            tensors[-1].set_data_from_numpy(array[row : row + 1])
        for _ in range(count // CLIENTS):
            start = time.perf_counter()
            reply = await client.infer("model", tensors)
            latencies.append(time.perf_counter() - start)
            assert np.abs(reply.as_numpy(output) - expected[row]).max() < 1e-3

    async with protocol.InferenceServerClient(f"127.0.0.1:{port + (protocol is grpc)}") as client:
        start = time.perf_counter()
        await asyncio.gather(*(ask(client, row) for row in range(CLIENTS)))
        return latencies, time.perf_counter() - start


def work_of(server):
    """The batches so far, and the engine's seconds."""
    runs = [one["compute_infer"] for one in server.statistics()["batch_stats"]]
    return np.array([sum(one["count"] for one in runs), sum(one["ns"] for one in runs) / 1e9])


def check_throughput(model, threads):
    ids = np.random.default_rng(0).integers(1000, 20000, (CLIENTS, TOKENS))
    inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    [(output, expected)] = outputs(model, inputs).items()
    flags = ["--threads", threads, "--input-shapes", *(f"{x}:{BATCH}x{TOKENS}" for x in inputs)]
    with serving(model, *flags, "--name", "model", "--max-batch-size", str(BATCH)) as server:
        for protocol in (http, grpc):
            alone = BATCH * report("bench", model, *flags)["throughput"]
            before = work_of(server)
            latencies, seconds = asyncio.run(
                load(protocol, server.port, inputs, output, expected, 20 * CLIENTS)
            )
            batches, busy = work_of(server) - before
            rate = len(latencies) / seconds
            p50, p99 = np.percentile(latencies, [50, 99]) * 1e3
            print(
                f"{protocol.__name__}: {rate:.0f} requests/s, {rate / alone:.0%} of bench; "
                f"p50 {p50:.0f} ms, p99 {p99:.0f} ms; {len(latencies) / batches:.1f} rows a batch; "
                f"the engine ran for {busy / seconds:.0%} of the time"
            )


def check_memory(requests):
    weight, x = dense_model(), random_floats(CLIENTS, 64)
    with serving("model.onnx", "--threads", "1") as server:
        command = server.process.pid
        [triton] = Path(f"/proc/{command}/task/{command}/children").read_text().split()
        for done in range(1, 6):
            asyncio.run(load(grpc, server.port, {"x": x}, "y", (x @ weight).clip(0), requests // 5))
            pages = int(Path(f"/proc/{triton}/statm").read_text().split()[1])
            print(f"after {done * requests // 5} requests: {pages / 256:.1f} MiB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=os.path.abspath)
    parser.add_argument("--threads", default="1")
    parser.add_argument("--requests", type=int, default=100_000, help="for the check of memory")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        check_throughput(arguments.model, arguments.threads)
        check_memory(arguments.requests)


if __name__ == "__main__":
    main()
