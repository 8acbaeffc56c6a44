"""Heat maps and per-tile charts, drawn with nothing but the page itself."""

import base64
import struct
import zlib
from collections.abc import Sequence

import numpy as np

from ...checking.chart_data import Figures, HeatMap, reduced
from ...spec.tensors import Array
from .markup import Html, tag

# Blues within the budget, then a jump to oranges and reds, so that one wrong cell stands out.
_WITHIN = np.array([(244, 248, 252), (33, 102, 172)])
_BEYOND = np.array([(253, 174, 97), (165, 0, 38)])
_DARKEST_SHARE = 100


def _colours(shares: Array) -> Array:
    within = np.minimum(shares, 1)[..., None]
    beyond = np.log(np.clip(shares, 1, _DARKEST_SHARE))[..., None] / np.log(_DARKEST_SHARE)
    blue = _WITHIN[0] + within * (_WITHIN[1] - _WITHIN[0])
    red = _BEYOND[0] + beyond * (_BEYOND[1] - _BEYOND[0])
    return np.asarray(np.where(shares[..., None] > 1, red, blue), np.uint8)


def _png(pixels: Array) -> str:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 8, 2, 0, 0, 0)
    lines = zlib.compress(b"".join(b"\0" + line.tobytes() for line in pixels))
    image = (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", lines) + chunk(b"IEND", b"")
    )
    return "data:image/png;base64," + base64.b64encode(image).decode()


def _axis(labels: Sequence[object], class_: str) -> Html:
    return tag("div", *(tag("span", label) for label in labels), class_=class_)


def _plot(title: Html, picture: Html, down: Sequence[object], across: Sequence[object]) -> Html:
    plot = tag(
        "div", _axis(down, "down"), picture, tag("div"), _axis(across, "across"), class_="plot"
    )
    return tag("figure", tag("figcaption", title), plot)


def _heat_map(heat: HeatMap) -> Html:
    words = f" on {heat.data} data: error over budget"
    (down, across), (rows, columns) = heat.axes, heat.sizes
    picture = tag(
        "img", src=_png(_colours(heat.shares)), alt=f"{heat.tensor}{words}, by {down} and {across}"
    )
    title = tag("span", tag("code", heat.tensor), words)
    return _plot(title, picture, (0, down, rows - 1), (0, across, columns - 1))


def _legend() -> Html:
    ramp = np.concatenate([np.linspace(0, 1, 64), np.geomspace(1.001, _DARKEST_SHARE, 64)])
    picture = tag("img", src=_png(_colours(ramp[None])), alt="blue within the budget, red beyond")
    return tag(
        "div", picture, _axis((0, "the budget", f"{_DARKEST_SHARE}×"), "across"), class_="legend"
    )


def _by_tile(title: str, values: Sequence[float]) -> Html:
    bars, top = reduced(np.array(values)), max(values) or 1
    outline = "".join(f"V{100 - 100 * bar / top:.1f}h1" for bar in bars)
    picture = tag(
        "svg",
        tag("path", d=f"M0 100{outline}V100z"),
        viewBox=f"0 0 {len(bars)} 100",
        preserveAspectRatio="none",
        role="img",
        aria_label=title,
    )
    return _plot(tag("span", title), picture, (f"{top:,.0f}", 0), (0, "tile", len(values) - 1))


def charts(figures: Figures) -> Html:
    parts = []
    if figures.heat_maps:
        parts += [tag("div", *map(_heat_map, figures.heat_maps), class_="figures"), _legend()]
    if figures.bytes_by_tile:
        room = f", of {figures.bytes_per_tile:,}" if figures.bytes_per_tile else ""
        memory = _by_tile(f"Memory by tile: peak bytes{room}", figures.bytes_by_tile)
        cycles = _by_tile("Compute cycles by tile", figures.cycles_by_tile)
        parts.append(tag("div", memory, cycles, class_="figures"))
    return tag("div", *parts)
