"""The dialect against the parsers of the real Polygraphy."""

import argparse
import re
from pathlib import Path

import pytest
from harness import save_model
from polygraphy_peer import load_results, native, ours

COPY = "g (float[n,3] x) => (float[n,3] y) { y = Identity(x) }"


def parsers(parser=None, path=()):
    """Each tool's words and its parser."""
    if parser is None:
        parser = argparse.ArgumentParser()
        tools = parser.add_subparsers()
        for tool in pytest.importorskip("polygraphy.tools.registry").TOOL_REGISTRY:
            tool.setup_parser(tools)
    inner = [one for one in parser._actions if isinstance(one.choices, dict)]
    if not inner:
        yield path, parser
    for action in inner:
        for name, child in action.choices.items():
            yield from parsers(child, (*path, name))


def test_every_flag_in_the_real_help_is_known_and_takes_as_many_values():
    counted = 0
    for path, parser in parsers():
        listed = set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", parser.format_help()))
        words = []
        for action in sorted(parser._actions, key=lambda one: one.nargs == "..."):
            values = {0: [], "+": ["1", "2"], "*": ["1", "2"]}.get(action.nargs, ["1"])
            for flag in sorted(listed & set(action.option_strings) - {"-h", "--help"}):
                counted += 1
                if action.nargs != "...":
                    words += [flag, *values]
                else:
                    assert "['--bogus']" in ours(*path, "--bogus", flag, "--x", code=1).stderr
        # All that is unknown is listed, and nothing else is looked at.
        message = ours(*path, "FIRST", *words, "--bogus", code=1).stderr
        assert "Unrecognized Options: ['--bogus']" in message, path
    assert counted > 1000


@pytest.mark.parametrize(
    "words",
    [
        ["surgeon", "sanitize", "model.onnx", "-o", "new.onnx"],
        ["inspect", "model", "model.onnx"],
        ["debug", "repeat", "--until", "1", "--check", "true"],
        ["check", "lint", "model.onnx"],
        ["template", "onnx-gs", "model.onnx", "-o", "new.py"],
        ["data", "to-input", "saved.json", "-o", "new.json"],
    ],
    ids=lambda words: words[0],
)
def test_logging_flags_may_stand_before_the_sub_tool(words):
    native("run", save_model(COPY), "--save-inputs", "saved.json", "--reference")
    for command in (ours, native):
        command(words[0], "-v", *words[1:])
        # The log has the sub-tool's name, and the list ends at the real one.
        early = ["--log-file", words[1], "--silent", "--log-format", "no-colors"]
        assert command(words[0], *early, *words[1:]).stdout == ""
        assert Path(words[1]).exists()


def test_the_model_may_follow_any_flag_that_argparse_lets_it():
    save_model(COPY)
    for flags in (["--input-shapes=x:[5,3]"], ["--max-aux-streams", 2, "--inputs=x,5x3", "-vq"]):
        assert "shape=(5, 3)" in ours("run", "--pluginref", *flags, "model.onnx").stdout
    ours("surgeon", "sanitize", "-o=new.onnx", "model.onnx")
    ours("surgeon", "sanitize", "-voother.onnx", "model.onnx")
    assert Path("new.onnx").exists() and Path("other.onnx").exists()


def test_only_a_flags_last_use_counts():
    command = ["run", save_model(COPY), "--pluginref", "--save-outputs", "o.json"]
    text = ours(*command, "--val-range", "x:[1,1]", "--val-range", "[2,2]").stdout
    assert "--val-range is given more than once" in text
    assert load_results("o.json")[0][0]["y"].tolist() == [[2, 2, 2]]


def test_what_has_no_meaning_here_is_a_notice_in_the_log():
    flags = {
        "--disable-compilation-cache": [],
        "--trt-safety-restricted": [],
        "--load-runtime": ["lean.so"],
        "--save-heatmaps": ["maps"],
        "--quantile": [0.9],
        "--pool-limit": ["dla_managed_sram:1M"],
        "--log-format": ["line-info"],
        "--verbosity": ["backend/trt:verbose"],
    }
    words = [word for flag, values in flags.items() for word in (flag, *values)]
    command = ["run", save_model(COPY), "--trt", *words, "--runtime-platform", "same_as_build"]
    ours(*command, "--log-file", "log")
    for flag in flags:
        assert re.search(rf"{flag}( \S+)? has no effect", Path("log").read_text())
    assert "has no effect" not in ours(*command, "-qq").stdout


@pytest.mark.parametrize(
    "flags",
    [
        ["--use-dla"],
        ["--tensor-dtypes", "x:float16"],
        ["--mark-debug", "y"],
        ["--runtime-platform", "windows_amd64"],
        ["--data-loader-backend-module", "torch"],
    ],
    ids=lambda flags: flags[0],
)
def test_what_would_change_a_result_is_refused_by_name(flags):
    message = ours("run", save_model(COPY), "--trt", *flags, code=2).stderr
    assert flags[0] in message and "is not supported" in message


def test_a_hooks_function_may_be_named_by_its_old_flag():
    Path("data.py").write_text(
        "import numpy\ndef other():\n    yield {'x': numpy.full((1, 3), 7, 'f4')}\n"
    )
    hook = ["--data-loader-func-name", "other", "--data-loader-script", "data.py"]
    ours("run", save_model(COPY), "--pluginref", *hook, "--save-outputs", "o.json")
    assert load_results("o.json")[0][0]["y"].tolist() == [[7, 7, 7]]


def test_only_what_argparse_would_catch_exits_2():
    save_model(COPY)
    ours("surgeon", "-v", code=2)
    ours("surgeon", "sanitize", "model.onnx", code=2)
    ours("run", "model.onnx", "--save-outputs", "--trt", code=2)
    ours("run", "--trt", code=1)
    ours("run", "model.onnx", "--trt", "--input-shapes", "x:[1", code=1)
    ours("debug", "reduce", "model.onnx", "--check", "false", code=1)
