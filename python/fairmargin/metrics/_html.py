"""The parts of a page that needs no other file. They are elements, so all text stays text."""

import base64
import io
import os
from collections.abc import Iterable, Sequence
from importlib.resources import files
from typing import Any
from xml.etree.ElementTree import Element, tostring

from fairmargin._base.files import write_whole
from fairmargin.metrics._layout import format_name

Content = Element | str

_NOTHING_FROM_OUTSIDE = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def element(tag: str, *contents: Content, kind: str = "", **attributes: str) -> Element:
    """`kind` is the class in the style sheet. An attribute's underscores become hyphens."""
    named = {name.replace("_", "-"): value for name, value in attributes.items()}
    made = Element(tag, named | ({"class": kind} if kind else {}))
    for content in contents:
        if isinstance(content, Element):
            made.append(content)
        elif len(made):
            made[-1].tail = (made[-1].tail or "") + content
        else:
            made.text = (made.text or "") + content
    return made


def paragraphs(texts: Iterable[str], kind: str = "") -> list[Element]:
    return [element("p", format_name(text), kind=kind) for text in texts]


def table(rows: Sequence[Sequence[Content]], kind: str = "numbers") -> Element:
    """The first row and the first column are headings."""
    head = element("tr", *(element("th", each, scope="col") for each in rows[0]))
    body = [
        element("tr", element("th", first, scope="row"), *(element("td", each) for each in rest))
        for first, *rest in rows[1:]
    ]
    whole = element("table", element("thead", head), element("tbody", *body), kind=kind)
    return element("div", whole, kind="scrolls")


def pictures(plots: Any) -> list[Element]:
    """Draw matplotlib figures, or objects with a `figure_`, into the page."""
    images = []
    for plot in plots if isinstance(plots, list | tuple) else [plots]:
        figure: Any = getattr(plot, "figure_", plot)
        if not hasattr(figure, "savefig"):
            raise ValueError(f"plots must be Displays or matplotlib figures; got {plot!r}.")
        figure.savefig(drawn := io.BytesIO(), format="png", dpi=144, bbox_inches="tight")
        source = f"data:image/png;base64,{base64.b64encode(drawn.getvalue()).decode()}"
        subject = "; ".join(f"{ax.get_ylabel()} against {ax.get_xlabel()}" for ax in figure.axes)
        images.append(element("img", src=source, alt=format_name(f"A plot: {subject}")))
    return [element("h2", "Further plots"), *images] if images else []


def write_page(path: str | os.PathLike[str], title: str, contents: Iterable[Element]) -> None:
    head = element(
        "head",
        element("meta", charset="utf-8"),
        element("meta", http_equiv="Content-Security-Policy", content=_NOTHING_FROM_OUTSIDE),
        element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        element("title", format_name(title)),
        element("style", files("fairmargin.metrics").joinpath("page.css").read_text("utf-8")),
    )
    body = element("body", element("h1", format_name(title)), *contents)
    page = tostring(element("html", head, body, lang="en"), "unicode", method="html")
    write_whole(path, f"<!DOCTYPE html>\n{page}\n".encode())
