"""Reads the client's HTML as a browser would."""

import re
from html.parser import HTMLParser

OUR_TAGS = {"div", "span", "b", "table", "thead", "tbody", "tr", "th", "td", "svg", "path", "text"}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(html)
        self.close()
        self.text = " ".join(" ".join(self.texts).split())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def lines(self):
        """The points of each line in its charts. y grows downwards."""
        paths = [each["d"] for tag, each in self.elements if tag == "path" and "fill" in each]
        points = [re.findall(r"[ML]([\d.]+) ([\d.]+)", each) for each in paths]
        return [[(float(x), float(y)) for x, y in each] for each in points]

    def meters(self):
        return [
            float(each["aria-valuenow"]) for _, each in self.elements if "aria-valuenow" in each
        ]
