"""The HTML report, as a real browser builds it."""

import os
import shutil
import subprocess
from html.parser import HTMLParser

import pytest

from tests.helpers import hostile, saved

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync""".split()


class Document(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.mark.skipif(not BROWSER and not os.environ.get("REQUIRE_BROWSER"), reason="Chromium is not installed")
def test_page_is_self_contained_and_names_stay_text(cli, tmp_path):
    cli(saved(hostile(), tmp_path / "in.onnx"), "out.onnx", "--report", "report.html")
    flags = [*FLAGS, f"--user-data-dir={tmp_path / 'profile'}", *["--no-sandbox"] * (os.geteuid() == 0)]

    built = subprocess.run(
        [BROWSER, *flags, "--dump-dom", (tmp_path / "report.html").as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
    )

    page = Document(built.stdout)
    assert "<script>[bold]\\x1b[31m</script><img src=x>" in page.text
    assert not {tag for tag, _ in page.elements} & {"script", "img", "link"}
    assert not any({"src", "href"} & attributes.keys() for _, attributes in page.elements)
    bars = [float(found["style"].strip("width:%")) for _, found in page.elements if found.get("class") == "bar"]
    assert bars == pytest.approx([0.4, 0.4, 100], abs=0.05)
