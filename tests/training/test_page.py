import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

from hushgrad.training.page.contents import MethodRun, Page, Point, SiteScore
from hushgrad.training.page.render import MAX_SITES, write_page

HOSTILE = '"><script>alert(1)</script><img src=x> {{ 7 * 7 }} $\\nonsense{$'


class Parsed(HTMLParser):
    def __init__(self, page, folder):
        super().__init__()
        self.tags, self.texts = [], []
        write_page(folder / "report.html", page)
        self.feed((folder / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data.strip())

    @property
    def images(self):
        return {fields["alt"].partition(",")[0]: fields["src"] for tag, fields in self.tags if tag == "img"}


def method_run(method="ternary", epsilon=None, sites=(), auc=0.912):
    history = [
        Point(
            round=at, accuracy=0.4 * at, auc=auc, upload_bytes=1500 * at, download_bytes=at, epsilon=epsilon
        )
        for at in range(3)
    ]
    return MethodRun(method=method, clients=4, float32_bytes=90_000, history=history, sites=sites)


def test_the_page_shows_results_sites_and_settings(tmp_path):
    sites = [
        SiteScore(name="North", train_rows=1234, test_rows=9, accuracy=0.75, auc=0.6),
        SiteScore(name="Tiny", train_rows=1, test_rows=0, accuracy=None),
    ]
    runs = [method_run(sites=sites), method_run("private", epsilon=7.5, sites=sites)]
    page = Parsed(
        Page(title="bank.csv", runs=runs, settings={"seed": 17}, notes=["Numbers: 'age'."]), tmp_path
    )
    results = {"80.0%", "0.912", "3.0 kB", "30.0\u00d7", "7.5", "not private"}
    assert results | {"North", "1,234", "75.0%", "Tiny", "seed", "17", "Numbers: 'age'."} <= set(page.texts)
    assert {"Accuracy by round", "Accuracy by bytes uploaded", "Privacy spent"} <= page.images.keys()


def test_names_stay_text_and_the_page_loads_nothing(tmp_path):
    sites = [SiteScore(name=HOSTILE, train_rows=1, test_rows=1, accuracy=1.0)]
    runs = [method_run(HOSTILE, sites=sites, auc=None)]
    page = Parsed(Page(title=HOSTILE, runs=runs, settings={HOSTILE: HOSTILE}, notes=[HOSTILE]), tmp_path)
    assert sum(HOSTILE in text for text in page.texts) == 8
    assert not any(tag in ("script", "link", "a") for tag, _ in page.tags)
    assert not {"Privacy spent", "AUC by round"} & page.images.keys()
    for source in page.images.values():
        chart = ElementTree.fromstring(base64.b64decode(source.removeprefix("data:image/svg+xml;base64,")))
        assert not [element for element in chart.iter() if element.tag.endswith("script")]


def test_only_the_largest_sites_are_listed(tmp_path):
    sites = [SiteScore(name=f"s{at}", train_rows=at, test_rows=1, accuracy=1) for at in range(MAX_SITES + 1)]
    texts = Parsed(Page(title="t", runs=[method_run(sites=sites)], settings={}), tmp_path).texts
    assert "s1" in texts
    assert "s0" not in texts
    assert any(f"largest {MAX_SITES} of {MAX_SITES + 1} sites" in text for text in texts)
