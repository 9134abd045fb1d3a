"""The HTML report, as a browser shows it."""

import html
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from planted import save_chain, scaled
from polygraphy_peer import native

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
HOSTILE = "</script><img src=x onerror=\"document.title='hit'\"><!--{op}_{block}"


def data_of(page):
    return json.loads(re.search(r'id="data">(.*?)</script>', Path(page).read_text())[1])


def shown(page, script):
    """The page's markup once it has run, and what a script that uses it returns."""
    if CHROMIUM is None:
        pytest.skip("Chromium is not installed")
    probe = f"<script>document.body.dataset.found = JSON.stringify((() => {{ {script} }})())"
    Path("probe.html").write_text(f"{Path(page).read_text()}{probe}</script>")
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--user-data-dir=profile", "--dump-dom"]
    flags += ["--disable-background-networking", "--disable-component-update", "--no-first-run"]
    address = Path("probe.html").resolve().as_uri()
    markup = subprocess.run(
        [CHROMIUM, *flags, address], capture_output=True, text=True, timeout=120
    )
    found = json.loads(html.unescape(re.search(r'data-found="(.*?)"', markup.stdout)[1]))
    return re.sub(r"<script.*?</script>", "", markup.stdout, flags=re.DOTALL), found


def sections(markup):
    return re.findall(r'<section id="(\w+)"', markup)


def test_locate_shows_the_culprit_and_names_stay_text():
    mark = ["--reference", "--trt-outputs", "mark", "all", "--save-outputs", "golden.json"]
    native("run", save_chain("good.onnx", 80), *mark)
    save_chain("bad.onnx", 80, scaled(70, 2), HOSTILE)
    native("debug", "locate", "bad.onnx", "--load-outputs", "golden.json", "--report", "r.html")
    data = data_of("r.html")
    culprit = data["layers"][data["culprit"]]
    name = HOSTILE.format(op="MatMul", block=70)
    assert name in culprit["sources"] and sum(culprit["histogram"]) == 64 and culprit["seconds"] > 0
    assert not re.search(r"(src|href)=.?(https?:)?//", Path("r.html").read_text())
    markup, row = shown("r.html", "return document.querySelector('#layers .chosen').textContent")
    assert name in row and "<img" not in markup and "<title>tinforge debug" in markup
    expected = ["facts", "errors", "histogram", "latency", "times", "outputs", "layers"]
    assert sections(markup) == expected


def test_run_reports_outputs_and_layers():
    native("run", save_chain("model.onnx", 3), "--trt", "--reference", "--report", "r.html")
    data = data_of("r.html")
    assert [(one["passed"], sum(one["histogram"])) for one in data["outputs"]] == [(True, 64)]
    assert len({name for layer in data["layers"] for name in layer["sources"]}) >= 12
    assert all(layer["own"] < 1e-5 and layer["seconds"] > 0 for layer in data["layers"])


def test_bench_stays_usable_at_5000_layers():
    native("bench", save_chain("model.onnx", 4), "--iterations", 20, "--report", "small.html")
    data = data_of("small.html")
    assert data["runs"] == 20 and data["latencies"] == sorted(data["latencies"])
    layers = [
        data["layers"][0] | {"sources": [f"node{i}"], "seconds": i % 4321} for i in range(5000)
    ]
    text = json.dumps(data | {"layers": layers})
    page = re.sub(
        r'(?<=id="data">).*?(?=</script>)', lambda _: text, Path("small.html").read_text()
    )
    Path("large.html").write_text(page)
    script = """const first = () =>
        document.querySelector('#layers tbody tr').children[2].textContent;
        const found = [document.querySelectorAll('*').length];
        document.querySelector('#layers th:last-child').click(); found.push(first());
        const filter = document.querySelector('#layers input');
        filter.value = 'node4999'; filter.dispatchEvent(new Event('input')); found.push(first());
        document.querySelectorAll('#times .hit')[100].dispatchEvent(new Event('click'));
        return [...found, document.querySelector('.chosen').children[2].textContent]"""
    markup, (elements, *rows) = shown("large.html", script)
    assert sections(markup) == ["facts", "latency", "times", "layers"]
    assert elements < 2000 and rows == ["node4320", "node4999", "node2019"]
