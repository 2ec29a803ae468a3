import csv
import json
from html.parser import HTMLParser
from statistics import fmean

import pytest
from support.scoring import evsr, refusal, write_frames

NAME = "=<img src=x onerror=alert(1)>[red]$a^$"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    root = tmp_path_factory.mktemp("report")
    command = "eval", write_frames(root / NAME, 9), "--model=physics", "--factor=4"
    assert evsr(*command, "--output", root / "out")[0] == 0
    return root / "out"


def test_the_csv_holds_the_frames_behind_the_json(output):
    rows = list(csv.DictReader((output / "frames.csv").read_text().splitlines()))
    results = json.loads((output / "scores.json").read_text())["results"]
    assert len(rows) == 9 * len(results) == 36
    for result in results:
        own = [row for row in rows if row["model"] == result["model"] and row["is_keyframe"] == "0"]
        assert fmean(float(row["psnr"]) for row in own) == pytest.approx(result["between"]["psnr"])
    assert {(row["protocol"], row["factor"]) for row in rows} == {("hold-back", "4")}


def test_the_report_needs_no_other_file(output):
    page = Page((output / "report.html").read_text())
    links = [value for _, a in page.tags for key, value in a.items() if key in ("src", "href")]
    assert links and all(link.startswith("data:image/") for link in links)
    pictures = [attributes["alt"] for tag, attributes in page.tags if tag == "img"]
    assert pictures.count("Error") == 4 and {"Scores over time", "dis"} < set(pictures)


def test_a_users_names_stay_text(output):
    page = Page((output / "report.html").read_text())
    assert NAME in page.text
    assert not any("onerror" in attributes for _, attributes in page.tags)
    row = next(csv.DictReader((output / "frames.csv").read_text().splitlines()))
    assert row["sequence"] == f"'{NAME}"


def test_earlier_results_outlast_a_second_run_and_a_failed_one(output):
    before = {path.name: path.read_bytes() for path in output.iterdir()}
    command = "eval", output.parent / NAME, "--model=hold", "--output", output
    assert "--overwrite" in refusal(*command)
    assert "has 9 frames" in refusal(*command, "--overwrite", "--factor=20")
    assert {path.name: path.read_bytes() for path in output.iterdir()} == before
