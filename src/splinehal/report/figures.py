"""Rendering of a chart as an SVG image that is embedded in the page."""

import base64
import io
import warnings

from splinehal.display.plots.chart import Chart
from splinehal.display.text import escape_html

# The browser renders the text, since it has fonts for more scripts than matplotlib. A fixed salt
# makes the element ids, and so the page, reproducible.
_RC_PARAMS = {"svg.fonttype": "none", "svg.hashsalt": "splinehal"}
# The resolution of rasterized surfaces and scatter plots.
_RASTER_DPI = 150


def render_figure(chart: Chart) -> str:
    """Render `chart` as an HTML heading and figure.

    An SVG in an `img` element is a separate document, so it cannot run a script or style the page.
    """
    from matplotlib import style
    from matplotlib.figure import Figure

    buffer = io.BytesIO()
    with style.context(["default", _RC_PARAMS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = chart.draw_on_figure(Figure())
        figure.savefig(buffer, format="svg", dpi=_RASTER_DPI, metadata={"Date": None})
    data_url = f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    title = escape_html(chart.title)
    return (
        f'<h3>{title}</h3>\n<figure><img alt="{title}" src="{data_url}">\n'
        f"<figcaption>{escape_html(chart.caption)}</figcaption></figure>"
    )
