#!/usr/bin/env python3
"""Prints docs/trtexec-flags.md, from the help of the `tinforge` command that is its argument."""

import re
import subprocess
import sys

INTRODUCTION = """# trtexec's flags

`scripts/trtexec_flags.py` writes this page from `tinforge trtexec --help`; [trtexec](trtexec.md)
explains the tool. A flag with *no effect* is accepted with a notice. One that is *refused* is an
error."""


def page_of(help_text: str) -> str:
    lines = [INTRODUCTION]
    for line in help_text.splitlines():
        if heading := re.fullmatch(r"=== (.*) Options ===", line):
            lines += ["", f"## {heading[1]}", "", "| Flag | Meaning |", "|---|---|"]
        elif flag := re.fullmatch(r"  (--.*?)  +(.*)", line):
            meaning = re.sub(r"([|*<])", r"\\\1", flag[2])
            meaning = re.sub(r"^(No effect\.|Refused\.)", r"*\1*", meaning)
            lines.append(f"| `{flag[1]}` | {meaning} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(page_of(subprocess.check_output([sys.argv[1], "trtexec", "--help"], text=True)))
