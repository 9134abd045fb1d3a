"""The part of the performance page that is about opening an engine."""

from common import Record

METHOD = """\
`python bench/opening.py` times `open_engine` in a process that has used the device before, with the
files in the page cache. A hit or a refit is the median of three. The decoders have Llama-3.2-1B's
sizes and seeded weights. The refit changes every large weight, and in fp16 includes the guard.
"""


def time_table(result: Record) -> tuple[list[str], list[list[str]]]:
    cases = [
        (f"Decoder of {bits}-bit weights: a cache hit", result[f"decoder_{bits}_bits"], "hit_s")
        for bits in (4, 16)
    ]
    cases += [
        (f"BERT-base, {precision}: a refit", one, "refit_s")
        for precision, one in result["bert_refit"].items()
    ]
    rows = [[name, f"{one[key]:.2f}", f"{one['cold_s']:.1f}"] for name, one, key in cases]
    return ["Case", "Seconds", "Cold build, s"], rows


def memory_table(result: Record) -> tuple[list[str], list[list[str]]]:
    cases = {
        "four_profiles_mib": "128 MiB of float32 in four profiles",
        "17_shapes_mib": "64 MiB of float32 and no declared rank, after 17 shapes",
    }
    by_precision = result["weights"]
    rows = [
        [name, *(f"{one[key]:.0f}" for one in by_precision.values())] for key, name in cases.items()
    ]
    return ["Weights on the device", *(f"{precision}, MiB" for precision in by_precision)], rows
