"""Writes seeded cases for the conformance tests, with the answers of ONNX Runtime."""

import argparse
import math
from pathlib import Path

import control_cases
import decoder_cases
import detection_cases
import expert_cases
import fusion_cases
import low_bit_cases
import microsoft_cases
import newest_cases
import standard_cases
from case_writer import CaseWriter


def write_cases(folder, rounds=6, seed=0):
    """Returns the number of cases."""
    writer = CaseWriter(Path(folder) / "peer", seed)
    for family in control_cases.FAMILIES:
        family(writer)
    for family in standard_cases.FAMILIES + detection_cases.FAMILIES + microsoft_cases.FAMILIES:
        for _ in range(rounds):
            family(writer)
    # These go through their variants themselves.
    for module in (decoder_cases, expert_cases, fusion_cases, low_bit_cases, newest_cases):
        for family in module.FAMILIES * math.ceil(rounds / 6):
            family(writer)
    return writer.count


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="to pass as TINFORGE_ONNX_DATA")
    parser.add_argument("--rounds", type=int, default=6, help="random draws for each family")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print(write_cases(arguments.folder, arguments.rounds, arguments.seed), "cases")
