"""A report, as its text, tags and figures."""

from html.parser import HTMLParser

HOSTILE = '"><script>alert(1)</script><img src=x> {{ 7 * 7 }} $\\nonsense{$'


class Parsed(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += f" {data}"

    @property
    def images(self):
        return {fields["alt"]: fields["src"] for tag, fields in self.tags if tag == "img"}
