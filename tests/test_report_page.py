"""The report's page, as a parser and as a real browser read it."""

import pickle
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fairmargin.metrics import fairness_report, regression_report
from fairmargin.plots import GroupScoresDisplay
from fairmargin.rules import MaxGap, MinRatio

HOSTILE = ["<script>document.title='x'</script>", "<img src=x onerror=alert(1)>", "$x$ &amp; é"]
# Each group has 400 rows, of which the first half are positive.
y, places = np.tile(np.repeat([1, 0], 200), 2), np.tile(np.arange(400), 2)
groups = np.repeat([*"ab"], 400)


def selecting(first, second):
    return (places < np.where(groups == "a", first, second)).astype(int)


@pytest.fixture
def text_of(tmp_path):
    def read(report):
        report.to_html(path := tmp_path / "report.html")
        parts, parser = [], HTMLParser()
        parser.handle_data = parts.append
        parser.feed(path.read_text(encoding="utf-8"))
        return " ".join(" ".join(parts).split())

    return read


def test_the_page_has_the_outcome_the_verdicts_and_the_ratios(text_of):
    rules = [MinRatio("selection_rate", 0.8), MaxGap("false_positive_rate", 0.1)]
    names = np.array(["refused", "granted"])
    text = text_of(
        fairness_report(
            names[y], names[selecting(200, 100)], sensitive_features=groups, rules=rules,
            pos_label="granted",
        )
    )  # fmt: skip
    for wanted in (
        "The favourable outcome is 'granted'. It goes to 37.5% of the 800 rows.",
        "1 of the 2 rules hold",
        "does not hold : the ratio is 0.5",
        "shown to hold : these rows show a gap of at most",
        "reference group, a",
        "b 0.500 [",
        "precision",
        "Equal opportunity",
    ):
        assert wanted in text
    assert "same answer" not in text


@pytest.mark.parametrize(
    ("now", "falls", "levels_down"),
    [
        ((100, 100), True, True),
        ((100, 105), True, True),
        ((150, 150), True, False),
        ((200, 200), False, False),
    ],
)
def test_levelling_down_shows(text_of, now, falls, levels_down):
    incumbent = selecting(200, 100)
    text = text_of(
        fairness_report(y, selecting(*now), sensitive_features=groups, incumbent=incumbent)
    )
    assert ("true positive rate falls for group 'a'" in text) == falls
    assert ("levelling down" in text) == levels_down
    assert f"a {(now[0] - 200) / 400:+.3f} [" in text


def test_a_constant_model_is_not_passed_off_as_fair(text_of):
    rules = [MaxGap("selection_rate", 0.05)]
    report = fairness_report(y, np.ones_like(y), sensitive_features=groups, rules=rules)
    assert "small gaps do not show that the model is fair" in text_of(report)


@pytest.mark.parametrize(
    ("predictions", "options", "reason"),
    [
        (selecting(200, 200), {}, None),
        (selecting(2, 2), {"pos_label": 1}, "giving everyone the same answer"),
        (selecting(370, 350), {}, "If 0 is the favourable one"),
        (selecting(200, 200), {"min_group_size": 5}, "leaves group 'c' out"),
    ],
)
def test_a_verdict_is_green_only_if_nothing_is_in_doubt(tmp_path, predictions, options, reason):
    names = np.where(places == 399, "c", groups) if "min_group_size" in options else groups
    rules = [MaxGap("selection_rate", 0.2)]
    report = fairness_report(None, predictions, sensitive_features=names, rules=rules, **options)
    assert report.verdict == "shown to hold"
    report.to_html(path := tmp_path / "report.html")
    summary = path.read_text(encoding="utf-8").partition("<h2>Rules")[0]
    assert ('<p class="good">' in summary) == (reason is None)
    assert (reason or "") in summary


def test_pages_without_labels_of_many_classes_and_of_a_regression(text_of):
    text = text_of(fairness_report(None, selecting(200, 100), sensitive_features=groups))
    assert "only selection rates" in text
    assert not any(word in text for word in ("true positive", "accuracy", "precision", "nan"))
    three = places % 3
    text = text_of(fairness_report(three, three, sensitive_features=groups, incumbent=places % 2))
    assert all(f"Class {label}: By group" in text for label in range(3))
    shifted = places + 10.0 * (groups == "b")
    assert "demographic_parity 10 [" in text_of(
        regression_report(places, shifted, sensitive_features=groups)
    )


def test_a_bad_plot_leaves_the_file_as_it_was(tmp_path):
    (path := tmp_path / "report.html").write_text("earlier")
    with pytest.raises(ValueError, match="plots must be"):
        fairness_report(y, y, sensitive_features=groups).to_html(path, plots=["figure.png"])
    assert path.read_text() == "earlier"


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
@pytest.mark.parametrize("n_names", [2, 10])
def test_in_a_browser(tmp_path, n_names):
    playwright = pytest.importorskip("playwright.sync_api")
    names = [*HOSTILE, "long" * 40, *map(str, range(6))][:n_names]
    columns = pd.DataFrame({"<b>kind</b>": np.array(names)[places % n_names], "side": groups})
    predictions, rules = selecting(200, 100), [MinRatio("selection_rate", 0.8)]
    report = fairness_report(y, predictions, sensitive_features=columns, rules=rules, incumbent=y)
    scores = GroupScoresDisplay.from_predictions(y, predictions - 0.5, sensitive_features=groups)
    report.to_html(path := tmp_path / "report.html", title=HOSTILE[0], plots=[scores])

    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page, requests, complaints = browser.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(path.as_uri())
        assert (requests, complaints) == ([path.as_uri()], [])
        assert page.title() == HOSTILE[0]
        assert page.locator("script, b").count() == 0
        assert page.locator("img").evaluate("image => image.naturalWidth") > 100
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        charts = page.locator("table.chart")
        assert charts.first.locator("tbody th").all_inner_texts() == sorted(names)
        assert charts.last.locator("tbody tr").count() == 2 * n_names
        # Group b's selection rate is half of a's, and so is its dot's distance from zero.
        cells = charts.nth(1).locator("tbody td:nth-child(2) svg")
        a, b = (
            cell.locator(".value").bounding_box()["x"]
            + 4
            - cell.evaluate("e => e.getBoundingClientRect().x")
            for cell in cells.all()
        )
        assert a > 50
        assert b == pytest.approx(a / 2, abs=1)


@pytest.mark.parametrize("name", ["report", "report_by_column", "report_with_rules"])
def test_a_report_saved_without_breakdowns_has_a_page(text_of, name):
    path = Path(__file__).parent / "saved_models" / "v1" / "objects" / f"{name}.pickle"
    report = pickle.loads(path.read_bytes())
    assert report.by_column == {}
    text = text_of(report)
    assert all(f"{row['selection_rate']:.3f} [" in text for row in report.by_group.values())
