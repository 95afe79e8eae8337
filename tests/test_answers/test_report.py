"""The report, as headless Chromium shows it."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from colour_models import save, scene

from mmfewshot_ext.labelling.segment.report.page import Card, report

NAME = '<b>&"'


@pytest.fixture
def browse(tmp_path):
    """Opens a page, and gives the value of a script that runs once the page has loaded."""
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if not browser:
        pytest.skip("needs Chromium on the PATH")

    def run(page, script):
        probe = Path(page).with_name("probe.html")
        probe.write_text(
            Path(page).read_text("utf-8") + "<script>onload = async () => {"
            "const all = selector => [...document.querySelectorAll(selector)];"
            "const pick = (id, value) => { const box = document.getElementById(id);"
            "  box.value = value; box.dispatchEvent(new Event('change'));"
            "  box.dispatchEvent(new Event('input')); return all('h3').map(h => h.textContent) };"
            "await new Promise(done => setTimeout(done, 2000));"
            f"document.title = JSON.stringify({script}); }}</script>",
            "utf-8",
        )
        flags = ["--headless", "--disable-gpu", "--disable-background-networking", "--no-first-run"]
        flags += ["--disable-component-update", "--disable-sync", "--disable-quic"]
        flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
        flags += [f"--user-data-dir={tmp_path / 'profile'}", "--virtual-time-budget=5000"]
        line = [browser, *flags, "--dump-dom", probe.resolve().as_uri()]
        done = subprocess.run(line, capture_output=True, check=True, timeout=120)
        return json.loads(html.unescape(re.search("<title>(.*?)</title>", done.stdout.decode())[1]))

    return run


def test_names_stay_text_and_the_overlays_load(segment, browse):
    odd = "queries/<img src=x onerror=alert(1)> #?%20é.png"
    save(odd, scene(1, 0, 1)[0]), save("queries/plain.png", scene(2)[0])
    shutil.copy("images/one.png", "queries/0 copied.png")
    save("truth/plain.png", scene(1)[1])
    Path("queries/<b>.jpg").write_text("no image")
    assert segment("queries --out out --truth truth", "--classes", NAME, "</script>") == 1
    assert "http" not in Path("out/report.html").read_text("utf-8")
    page = browse(
        "out/report.html",
        """{tags: [all('b').length, all('img').length, all('script').length],
        widths: all('img').map(image => image.naturalWidth).sort(),
        texts: ['check', 'truth', 'totals', 'errors'].map(id => all('#' + id)[0].textContent),
        given: pick('order', 'given'), most: pick('order', 'count'), worst: pick('order', 'iou'),
        found: pick('find', 'PLAIN')}""",
    )
    assert page["tags"] == [0, 3, 2] and page["widths"] == [16, 48, 48]
    check, truth, totals, errors = page["texts"]
    assert f"{NAME}: IoU 100" in check and f"{NAME}: IoU 0" in truth
    assert f"{NAME}23" in totals and "queries/<b>.jpg" in errors
    assert page["given"][-1] == "queries/0 copied.png"  # an example needs no label
    assert odd in page["most"][:2] and [page["worst"][0]] == page["found"] == ["queries/plain.png"]


def test_5000_images_are_shown_a_page_at_a_time(tmp_path, browse):
    save(tmp_path / "a.jpg", scene(1)[0])
    cards = [Card(f"image {number}", "a.jpg", {"a": 1}, {"a": 9}) for number in range(5000)]
    found = dict(totals={}, pixel_size=None, label_next=[], unlike_examples=[], notes=[], given=[])
    (tmp_path / "report.html").write_text("".join(report({1: "a"}, None, found, cards)), "utf-8")
    script = """[all('img').map(image => image.naturalWidth), all('button')[1].click(),
        all('h3')[0].textContent, all('output')[0].textContent, pick('find', '4999')]"""
    widths, _, *rest = browse(tmp_path / "report.html", script)
    assert widths == [16] * 60 and rest == ["image 60", "61 to 120 of 5000", ["image 4999"]]
