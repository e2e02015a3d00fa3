"""Reduces a notebook's HTML and Markdown to what can neither run, load nor leave its box."""

import re
from collections.abc import Mapping
from functools import cache
from html import unescape
from urllib.parse import quote, unquote

import nh3
from markdown_it import MarkdownIt
from markupsafe import Markup, escape

_STYLES = {
    *("color", "background-color", "text-align", "vertical-align", "text-decoration"),
    *("font-weight", "font-style", "font-size", "font-family", "white-space"),
    *("border", "border-top", "border-bottom", "border-radius", "padding", "width"),
}
_IMAGE_TAG = re.compile(r"<img\b[^<>]*>", re.IGNORECASE)
_PASTED = re.compile(
    r"""\s(?i:src)\s*=\s*("attachment:[^"]*"|'attachment:[^']*'|attachment:[^\s>]*)"""
)
_STYLE_BLOCK = re.compile(r"<style[^>]*>([^<]*)</style>")


def _keep_address(tag: str, attribute: str, value: str) -> str | None:
    if attribute == "src":
        return value if value.startswith("data:image/") else None
    if attribute == "href":
        return value if re.match(r"https?://|mailto:", value) else None
    return value


@cache
def _cleaner() -> nh3.Cleaner:
    return nh3.Cleaner(
        tags={*nh3.ALLOWED_TAGS, "tfoot"},
        attributes={**nh3.ALLOWED_ATTRIBUTES, "*": {"style", "title"}},
        attribute_filter=_keep_address,
        url_schemes={"http", "https", "mailto", "data"},
        filter_style_properties=_STYLES,
    )


def clean_html(html: str) -> Markup:
    return Markup(_cleaner().clean(_with_inline_styles(html)))


def render_markdown(text: str, attachments: Mapping[str, str] | None = None) -> Markup:
    """Returns Markdown as safe HTML. `attachments` maps each pasted image to its data URL."""
    images = attachments or {}
    for name in images:
        # Markdown allows no space in an address, and editors paste such names all the same.
        text = text.replace(f"(attachment:{name})", f"(attachment:{quote(name)})")

    def embed(found: re.Match[str]) -> str:
        name = unescape(found[1].strip("\"'").removeprefix("attachment:"))
        address = images.get(name) or images.get(unquote(name))
        return f' src="{escape(address)}"' if address else found[0]

    markup = _markdown().render(text)
    return clean_html(_IMAGE_TAG.sub(lambda tag: _PASTED.sub(embed, tag[0]), markup))


@cache
def _markdown() -> MarkdownIt:
    return MarkdownIt("commonmark").enable(["table", "strikethrough"])


def _with_inline_styles(html: str) -> str:
    """Returns the HTML with its style sheets' rules copied onto the table cells."""
    # pandas' Styler colours its cells through a style sheet, which the cleaner drops.
    styles: dict[str, str] = {}
    for rule in "".join(_STYLE_BLOCK.findall(html)).split("}"):
        selectors, _, declarations = rule.partition("{")
        for selector in map(str.strip, selectors.split(",")):
            styles[selector] = styles.get(selector, "") + declarations

    def inline(match: re.Match[str]) -> str:
        style = styles.get(f"#{match[2]}")
        return f'{match[1]} style="{escape(style)}"' if style else match[0]

    return re.sub(r'(<t[dh]) id="([\w-]+)"', inline, html) if styles else html
