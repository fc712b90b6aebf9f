"""One offline HTML page of sections, with its tables as CSV and its figures as PNG and SVG beside it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from lgmix.data.export import write_csv
from lgmix.display.processes import drawing_map
from lgmix.display.saving import Drawing, image_source, save_figure
from lgmix.display.summary import plain_table, table_html
from lgmix.version import __version__


@dataclass(frozen=True)
class Notice:
    """A paragraph that the reader must not miss."""

    text: str


@dataclass(frozen=True)
class Facts:
    items: dict[str, str]


@dataclass(frozen=True, eq=False)
class Table:
    """`frame` goes whole to tables/`name`.csv. The page shows the first `rows` of `shown`, or of `frame`.

    With no rows, the page has only the caption and a link to the file.
    """

    name: str
    frame: pd.DataFrame
    caption: str
    shown: pd.DataFrame | None = None
    rows: int = 60


@dataclass(frozen=True, eq=False)
class Figure:
    """Goes to figures/`name`.png and .svg, and its `values`, if given, to tables/`name`.csv."""

    name: str
    drawing: Drawing
    caption: str
    values: pd.DataFrame | None = None


Block = str | Notice | Facts | Table | Figure


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


def write_page(title: str, sections: Sequence[Section], folder: Path) -> Path:
    """Write `folder`/report.html. All text is escaped, so blocks hold plain text, never markup."""
    folder.mkdir(parents=True, exist_ok=True)
    files = _Files(folder)
    rendered = [(section.title, [files.render(block) for block in section.blocks]) for section in sections]
    images = files.draw()
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("lgmix.report", "."), autoescape=True, trim_blocks=True
    )
    html = templates.get_template("page.html").render(
        title=title, sections=rendered, images=images, version=__version__
    )
    path = folder / "report.html"
    path.write_text(html, encoding="utf-8")
    return path


class _Files:
    """Writes each block's files under a name of its own, and gives the template what it needs."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.taken: set[str] = set()
        self.drawings: dict[str, Drawing] = {}

    def render(self, block: Block) -> dict[str, Any]:
        match block:
            case Notice():
                return {"notice": block.text}
            case Facts():
                return {"facts": block.items}
            case Table():
                name = self._claim(block.name)
                shown = block.frame if block.shown is None else block.shown
                return {
                    "table": table_html(shown.head(block.rows)) if block.rows else "",
                    "caption": block.caption,
                    "left_off": max(0, len(shown) - block.rows) if block.rows else 0,
                    "files": [self._write_table(block.frame, name)],
                }
            case Figure():
                name = self._claim(block.name)
                self.drawings[name] = block.drawing
                files = [f"figures/{name}.png", f"figures/{name}.svg"]
                files += [] if block.values is None else [self._write_table(block.values, name)]
                return {"image": name, "caption": block.caption, "files": files}
            case _:
                return {"paragraph": block}

    def draw(self) -> dict[str, str]:
        """Save the figures, and give each name's image."""
        with drawing_map() as elsewhere:
            saved = elsewhere(
                save_figure, self.drawings.values(), repeat(self.folder / "figures"), self.drawings
            )
            return dict(zip(self.drawings, map(image_source, saved), strict=True))

    def _claim(self, name: str) -> str:
        """Names come from users' columns, which may hold slashes or differ only in case."""
        stem = re.sub(r"[^a-z0-9_]+", "-", name.lower())[:80].strip("-") or "item"
        unique, copy = stem, 1
        while unique in self.taken:
            copy += 1
            unique = f"{stem}-{copy}"
        self.taken.add(unique)
        return unique

    def _write_table(self, frame: pd.DataFrame, name: str) -> str:
        (self.folder / "tables").mkdir(exist_ok=True)
        write_csv(plain_table(frame), self.folder / "tables" / f"{name}.csv")
        return f"tables/{name}.csv"
