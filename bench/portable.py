#!/usr/bin/env python3
"""On an H100: the six models as an sm_86 would run them, and as files that were built with no GPU.

Run side_by_side.py first, for the exports, the tuned tactics and the peers' times.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import common
import duel
import numpy as np

AS_SM_86 = {"TINFORGE_STAND_IN": "sm_86"}
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
NO_NVRTC = {"TINFORGE_NVRTC_LIBRARY": "none"}
RUN_IN = {"tuned": {}, "sm_86": AS_SM_86, "untimed": NO_NVRTC, "from_timings": NO_NVRTC}


class Case:
    def __init__(self, args: argparse.Namespace, model: str, batch: int, scratch: Path) -> None:
        self.program, self.model, self.batch = args.tinforge, model, batch
        self.source = args.folder / "new" / f"{model}.onnx"
        self.inputs = common.case_path(args.folder, model, batch)
        self.cache = common.cache_path(args.folder, model, batch)
        self.stem = f"{scratch}/{model}-{batch}"
        self.forms = [form for form in RUN_IN if form != "sm_86" or batch == 1]

    def call(self, verb: str, *words: object, env: dict[str, str]) -> str:
        flags = ["--load-inputs", self.inputs, "--no-guard", "--json"]
        flags += ["--no-cache"] * (verb != "build")
        return common.output_of(self.program, verb, *words, *flags, env=env)

    def build(self, form: str, *flags: object, env: dict[str, str]) -> None:
        self.call(
            "build", self.source, "--fp16", "-o", f"{self.stem}.{form}.engine", *flags, env=env
        )

    def save_tuned(self) -> None:
        timings = ["--save-timing-cache", f"{self.stem}.timings"]
        self.build("tuned", "--cache-dir", self.cache, *timings, env={})

    def build_as_sm_86(self) -> None:
        # The library would use the real GPU's instructions.
        self.build("sm_86", "--knobs", "libraries=avoid", "--no-cache", env=AS_SM_86)

    def build_elsewhere(self) -> None:
        timings = ["--load-timing-cache", f"{self.stem}.timings"]
        self.build("untimed", "--target", "h100", "--no-cache", env=NO_GPU)
        self.build("from_timings", "--target", "h100", "--no-cache", *timings, env=NO_GPU)

    def check(self) -> None:
        for form in self.forms:
            engine, output = f"{self.stem}.{form}.engine", f"{self.stem}.npy"
            self.call("run", engine, "--save-outputs", output, env=RUN_IN[form])
            common.checked_error(
                np.load(output), np.load(self.inputs)["output"], self.model, "fp16"
            )

    def times(self) -> Iterator[tuple[str, float]]:
        for form in self.forms:
            words = [f"{self.stem}.{form}.engine", "--iterations", 200, "--warm-up", 20]
            result = json.loads(self.call("bench", *words, env=RUN_IN[form]))
            yield f"{form}_ms", float(f"{result['latency_ms']['median']:.4g}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    common.add_shared_arguments(parser)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32])
    parser.add_argument(
        "--peers", type=Path, default=common.HERE / "results/gpu.json", help="of side_by_side.py"
    )
    args = parser.parse_args()
    peers = {
        (case["model"], case["batch"]): case["runners"]["compile"]["ms"]
        for case in json.loads(args.peers.read_text())["cases"]
    }
    with tempfile.TemporaryDirectory() as scratch:
        cases = [
            Case(args, model, batch, Path(scratch))
            for batch in args.batches
            for model in args.models
        ]
        with ThreadPoolExecutor(common.CORES) as pool:
            list(pool.map(Case.save_tuned, cases))
            jobs = [pool.submit(case.build_as_sm_86) for case in cases if "sm_86" in case.forms]
            for job in jobs + [pool.submit(case.build_elsewhere) for case in cases]:
                job.result()
            list(pool.map(Case.check, cases))
        for case in cases:
            record = {"name": f"{case.model}, batch {case.batch}"} | dict(case.times())
            record["peer_ms"] = peers[case.model, case.batch]
            print(record, flush=True)
            duel.save_results("portable", "cuda", [record])


if __name__ == "__main__":
    main()
