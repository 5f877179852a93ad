"""`nodegen sweep` as a user meets it, from an interrupted run to its page in a browser."""

import csv
import os
import re
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from compiled_layers import numbers
from described_devices import FIXTURES, SPECS
from helpers import new_builder
from nodegen.cli import main
from nodegen.commands import sweep
from nodegen_toolkit import text

NAME = "</script><img src=x onerror=alert(1)><a href='#'>%{x}</a>"
KEYS = "area: LANES + SRAM / 1024\nhost: {read_energy: 2, step_cycles: 900}\n"
SETTINGS = ["--set", "LANES=2,max(4, 8)", "--set", "SRAM=1024,4096,1 << 22"]
COMMAND = ["sweep", "model.nodegen", "=lane.yaml", *SETTINGS, "--out", "out"]


def write_model(path, width=24):
    g = new_builder()
    x = g.placeholder("x", "float32", (16, 32))
    product = g.matmul(x, g.constant("w", numbers(32, width, dtype="float32")), name=NAME)
    g.save("y", g.tanh(product, name=f"{NAME}!"))
    path.write_text(text.dumps(g.function.module))


def rows_in(folder):
    with (folder / "points.csv").open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def interrupted(tmp_path_factory):
    """A folder in which Ctrl-C has stopped a sweep, with that run's status and its messages."""
    folder = tmp_path_factory.mktemp("sweep")
    (folder / "=lane.yaml").write_text((FIXTURES / "lane.yaml").read_text() + KEYS)
    write_model(folder / "model.nodegen")
    (folder / "out").mkdir()
    (folder / "out/notes.txt").write_text("mine")
    command, pipe = [sys.executable, "-m", "nodegen", *COMMAND, "--jobs", "1"], subprocess.PIPE
    # A shell's background job ignores the signal, and its children would too.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    options = {"text": True, "start_new_session": True, "preexec_fn": heed}
    with subprocess.Popen(command, cwd=folder, stdout=pipe, stderr=pipe, **options) as process:
        process.stdout.readline()
        os.killpg(process.pid, signal.SIGINT)
        errors = process.communicate()[1]
    return folder, process.returncode, errors


@pytest.fixture(scope="module")
def swept(interrupted):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(interrupted[0])
        patch.setattr(sys, "path", [*sys.path])
        [first] = Path("out/.points").iterdir()
        written = first.stat().st_mtime_ns
        assert main(COMMAND) == 0
        assert first.stat().st_mtime_ns == written
        yield interrupted[0] / "out"


def test_an_interrupted_sweep_says_what_is_kept(interrupted):
    assert interrupted[1:] == (130, "\n1 of 6 points are kept; run the same command to go on.\n")


def test_a_point_has_the_figures_of_generate_and_simulate(swept, capsys):
    flags = ["--set", "LANES=2", "--set", "SRAM=1024"]
    assert main(["generate", "=lane.yaml", "--out", "point_ops", *flags]) == 0
    assert main(["simulate", "model.nodegen", "--pack", "point_ops", "--backend", "lane"]) == 0
    totals = re.findall(r"([\d,]+) +in all", capsys.readouterr().out)
    row = rows_in(swept)[0]
    assert [f"{float(row[each]):,.0f}" for each in ("cycles", "energy_pj")] == totals


def test_the_table_has_each_point_with_its_figures_or_its_problem(swept):
    rows = rows_in(swept)
    sizes = ["1024", "4096", "4194304"]
    assert [(e["LANES"], e["SRAM"]) for e in rows] == [(a, b) for a in "28" for b in sizes]
    assert [e["area_mm2"] for e in rows] == ["3.0", "6.0", "", "9.0", "12.0", ""]
    # Each of the product's 16 * 32 * 24 terms takes one lane for a cycle.
    assert 6144 < int(rows[1]["device_cycles"]) < 7500 and int(rows[4]["device_cycles"]) < 3000
    # There is room to let each input cross the bus only once.
    assert float(rows[4]["energy_pj"]) == 2 * 4 * (16 * 32 + 32 * 24)
    assert rows[1]["bottleneck"].startswith("The host is the bottleneck: it takes 98% of the")
    assert "alu is busy 9" in rows[1]["bottleneck"] and "Its 2 multipliers" in rows[1]["bottleneck"]
    assert rows[2]["cycles"] == "" and re.fullmatch(
        r"'=lane.yaml:15:\d+: error: the format 'arithmetic' has the bits 0..95, but 'k' ends at "
        r"bit 99, 'add' ends at bit 100 \| 1 error with --set LANES=2 --set SRAM=1 << 22",
        rows[2]["problem"],
    )
    assert (swept / "notes.txt").read_text() == "mine"


def test_an_edited_table_is_never_replaced(swept, tmp_path, capsys):
    out = shutil.copytree(swept, tmp_path / "out")
    (out / "points.csv").write_text("edited")
    assert main([*COMMAND[:-1], str(out)]) == 1
    assert "points.csv: error: nodegen did not write this" in capsys.readouterr().err
    assert (out / "points.csv").read_text() == "edited"


@pytest.mark.parametrize("change", ["nothing", "model", "spec", "option"])
def test_a_result_is_reused_only_if_nothing_has_changed(swept, tmp_path, monkeypatch, change):
    monkeypatch.chdir(shutil.copytree(swept.parent, tmp_path / "copy"))
    if change == "model":
        write_model(Path("model.nodegen"), width=25)
    if change == "spec":
        Path("=lane.yaml").write_text(Path("=lane.yaml").read_text().replace("10 +", "11 +"))
    known = []
    monkeypatch.setattr(sweep, "_measure_missing", lambda _, rows, store: known.extend(rows))
    main([*COMMAND, *["--skip", "residency"] * (change == "option")])
    assert sum(bool(each.figures) for each in known) == (4 if change == "nothing" else 0)


def test_a_model_that_stays_on_the_host_says_so(swept, tmp_path, capsys):
    assert main(["sweep", "model.nodegen", str(SPECS["npu"]), "--out", str(tmp_path)]) == 1
    [row] = rows_in(tmp_path)
    assert "the whole model stays on the host" in row["problem"] and not row["cycles"]
    assert "run `nodegen quantize` first" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--set", "LANE=1"], "unknown param 'LANE'; did you mean 'LANES'?"),
        (["--set", "LANES"], "--set takes NAME=VALUE"),
        (["--set", "LANES=1,,2"], "--set:1:9: error: a value is missing"),
        (["--set", "LANES=1,2,1"], "1 is given twice"),
        (["--set", "LANES=1,four"], "'four'"),
        (["--set=LANES=1" + ",1" * 99, "--set=SRAM=1" + ",1" * 99], "100 x 100 = 10,000 points"),
        (["--package", "os"], "would hide the real one"),
        (["--function", "other"], "no function is named 'other'"),
    ],
)
def test_wrong_options_are_refused_before_any_point(swept, capsys, words, message):
    assert main([*COMMAND[:3], *words, "--out", "never"]) == 1
    assert message in capsys.readouterr().err and not Path("never").exists()


def test_a_missing_plotting_library_is_reported_first(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "plotly", None)
    assert main(["sweep", "no.onnx", "no.yaml", "--out", "never"]) == 1
    assert "needs plotly; install nodegen with its extra `sweep`" in capsys.readouterr().err


@pytest.mark.skipif(not shutil.which("chromium"), reason="there is no chromium on PATH")
def test_the_page_draws_each_point_with_no_network_and_keeps_names_as_text(swept):
    from playwright.sync_api import sync_playwright

    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=flags
        ).new_page()
        requests, complaints, address = [], [], (swept / "report.html").as_uri()
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.goto(address)

        def hover(target):
            target.hover(force=True)
            return page.locator(".hovertext").text_content()

        rows = rows_in(swept)
        dots = page.locator("#front .scatterlayer .point")
        assert dots.count() == 4 + 1 and page.inner_text("#chosen h2").startswith("LANES=max(4, 8)")
        page.locator("tr[data-row='1']").click()
        assert page.inner_text("#chosen h2") == "LANES=2 SRAM=4096"
        assert page.inner_text("#bottleneck") == rows[1]["bottleneck"]
        assert "roof: 2 multipliers" in page.text_content("#roofline .legend")
        label = hover(page.locator("#roofline .scatterlayer .point"))
        assert NAME in label and "12,288 multiply-adds" in label
        assert {*page.locator("#timeline .ytick text").all_text_contents()} == {
            "dma",
            "alu",
            "(host)",
        }
        assert page.locator("#timeline .heatmaplayer image").count() == 1
        page.select_option("#across", "modelled energy, pJ")
        assert page.text_content("#front .xtitle") == "modelled energy, pJ"
        page.select_option("#across", "modelled area, mm²")
        smallest = min(dots.all(), key=lambda each: each.bounding_box()["x"])
        smallest.click(force=True)
        page.wait_for_selector("tr[data-row='0'][aria-current='true']")
        assert page.locator("img, a").count() == 0 and NAME in page.inner_text("table")
        assert {each for each in requests if not each.startswith("data:")} == {address}
        assert not complaints
