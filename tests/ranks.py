"""Starts ranks on this machine, over shared memory and loopback. As a script, it is one of them."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

SETTINGS = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_plm": "isolated",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
    "OPENBLAS_NUM_THREADS": "1",
}
MPIRUN = shutil.which("mpirun")


def mpirun(count, *command, fails=False, env=None):
    """Returns the finished process. One that hangs is an error."""
    flags = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--timeout", "100"]
    result = subprocess.run(
        [MPIRUN, *flags, "-n", str(count), *map(str, command)],
        env=os.environ | SETTINGS | {"PYTHONPATH": os.pathsep.join(sys.path)} | (env or {}),
        capture_output=True,
        stdin=subprocess.DEVNULL,
        text=True,
    )
    text = result.stdout + result.stderr
    assert (result.returncode != 0) == fails and "time limit" not in text, text
    return result


def run_models(count, cases, **options):
    """Runs each (model, inputs of each rank). Gives each case's outputs, or error text, by rank."""
    Path("cases.pickle").write_bytes(pickle.dumps((cases, options)))
    mpirun(count, sys.executable, __file__)
    by_rank = [pickle.loads(Path(f"rank{rank}.pickle").read_bytes()) for rank in range(count)]
    return list(zip(*by_rank, strict=True))


def act_as_rank():
    import tinforge

    rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
    cases, options = pickle.loads(Path("cases.pickle").read_bytes())
    results = []
    for model, inputs in cases:
        try:
            engine = tinforge.open_engine(model, **{"optimization_level": 0, **options})
            results.append(engine.run(inputs[rank]))
        except tinforge.Error as error:
            results.append(str(error))
    Path(f"rank{rank}.pickle").write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    act_as_rank()
