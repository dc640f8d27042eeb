"""What a report's page says, as a parser of its own finds it."""

from base64 import b64decode
from html.parser import HTMLParser
from xml.etree import ElementTree

AWKWARD = '<img src=x onerror="alert(1)">', r"$\frac{$ & 'q'", "_零件 $5"


class Page(HTMLParser):
    """`rows` has the cells of each table row, and `figures` the texts in each figure by name."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.rows, self.figures, self.text = [], [], {}, ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self._open = tag
        if tag == "tr":
            self.rows.append([])
        elif tag == "img":
            svg = ElementTree.fromstring(b64decode(dict(attributes)["src"].partition(",")[2]))
            self._texts = ["".join(e.itertext()) for e in svg.iter() if e.tag.endswith("}text")]

    def handle_endtag(self, tag):
        self._open = None

    def handle_data(self, data):
        self.text += data
        tag = getattr(self, "_open", None)
        if tag in ("td", "th"):
            self.rows[-1].append(data)
        elif tag == "code":
            self.figures[data] = self._texts

    def row(self, first):
        return next(row[1:] for row in self.rows if row[0] == first)
