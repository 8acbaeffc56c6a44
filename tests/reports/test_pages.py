"""--html in a real browser, and text that must stay text."""

import json
import os
import re
import shutil
import subprocess
from html import unescape
from xml.etree import ElementTree

import pytest

from tests.support.paths import misbehaving

pytestmark = pytest.mark.usefixtures("one_job_here")

RAISES = misbehaving("raises")
MARKUP = "<script>alert(1)</script> [bold red]x[/] ]]> &"

# The report forbids scripts, so it is inspected from a page around it.
PROBE = """<iframe src="report.html" width="900" height="700"></iframe><pre id="out"></pre><script>
onload = () => {
  const page = frames[0].document, canvas = document.createElement("canvas");
  const pixels = [...page.querySelectorAll("figure img")].map(image => {
    [canvas.width, canvas.height] = [image.naturalWidth, image.naturalHeight];
    const pen = canvas.getContext("2d");
    pen.drawImage(image, 0, 0);
    const data = pen.getImageData(0, 0, canvas.width, canvas.height).data;
    const wrong = [...Array(data.length / 4).keys()].filter(i => data[4 * i] > data[4 * i + 2]);
    return {size: [canvas.height, canvas.width], wrong: wrong.length};
  });
  out.textContent = JSON.stringify({
    pixels,
    text: page.body.innerText,
    scripts: page.scripts.length,
    charts: [...page.querySelectorAll("svg path")].map(path => path.getBBox().height),
    overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
  });
};</script>"""


@pytest.fixture
def browse(tmp_path):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if not browser:
        pytest.skip("needs chromium on the PATH")

    def look():
        (tmp_path / "probe.html").write_text(PROBE)
        flags = ["--headless", "--dump-dom", "--no-first-run", "--allow-file-access-from-files"]
        unwanted = ("gpu", "quic", "sync", "background-networking", "component-update")
        flags += [f"--disable-{feature}" for feature in unwanted]
        flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
        command = [
            browser,
            *flags,
            f"--user-data-dir={tmp_path / 'profile'}",
            (tmp_path / "probe.html").as_uri(),
        ]
        page = subprocess.run(
            command, capture_output=True, text=True, timeout=120, check=True
        ).stdout
        return json.loads(unescape(re.search(r'<pre id="out">(.*?)</pre>', page, re.S)[1]))

    return look


def test_a_runs_page_shows_where_it_fails(cli, tmp_path, browse):
    cli(
        "gru --sequence-size 6 --phase bwd --inject-fault halve-dx --html", tmp_path / "report.html"
    )
    seen = browse()
    h, _, dx = seen["pixels"]
    assert (h["size"], h["wrong"]) == ([6, 32], 0)
    assert dx["wrong"] > 100
    assert len(seen["charts"]) == 2 and all(seen["charts"])
    assert "constant factor of 0.5" in seen["text"]
    assert not seen["overflows"]


def test_a_suites_page_shows_a_kernels_message_as_text(cli, tmp_path, browse):
    cli("suite --name rnn/half/fwd/plain --kernel", RAISES, "--html", tmp_path / "report.html")
    seen = browse()
    assert MARKUP in seen["text"]
    assert seen["scripts"] == 0


def test_a_page_refers_to_nothing_outside_itself(cli):
    page = cli("suite --name lstm/half/all/plain --html -").out
    sources = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert sources and all(source.startswith("data:") for source in sources)
    assert "Memory by tile" in page


@pytest.mark.parametrize("command", ["--sequence-size 2", "suite --name rnn/half/fwd/plain"])
def test_a_kernels_message_stays_text_in_xml_and_the_terminal(cli, command):
    result = cli(f"{command} --junit - --kernel", RAISES)
    assert MARKUP in ElementTree.fromstring(result.out).find(".//failure").text
    assert MARKUP in result.err
    assert "\x1b" not in result.err
