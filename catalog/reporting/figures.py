"""Plots as SVG and PDF files, drawn with Matplotlib."""

import io

from matplotlib import rc_context
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from catalog.reporting import plots
from catalog.reporting.plots import ForestPlot, HeatMap, LinePlot, Plot
from catalog.reporting.tables import format_estimate

FILE_FORMATS = ("svg", "pdf")
DATE_KEYS = {"svg": "Date", "pdf": "CreationDate"}
"""The metadata key to clear in each format, so that equal plots give equal files."""


@rc_context(
    {
        "text.parse_math": False,  # a `$` in a column name is text
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "pdf.fonttype": 42,  # journals refuse Type 3 fonts
        "svg.fonttype": "none",
        "svg.hashsalt": "pneumo-shortcuts",
    }
)
def render_plot(plot: Plot, file_format: str) -> bytes:
    """Return the content of a file of `file_format`, `svg` or `pdf`, that shows `plot`."""
    match plot:
        case ForestPlot():
            figure = _draw_forest_plot(plot)
        case LinePlot():
            figure = _draw_line_plot(plot)
        case HeatMap():
            figure = _draw_heat_map(plot)
    buffer = io.BytesIO()
    figure.savefig(buffer, format=file_format, metadata={DATE_KEYS[file_format]: None})
    return buffer.getvalue()


def _draw_forest_plot(plot: ForestPlot) -> Figure:
    figure = Figure((7, 0.8 + 0.32 * len(plot.rows)), layout="constrained")
    axes, ticks, positions = figure.subplots(), plot.axis.ticks, range(len(plot.rows))
    for position, row in enumerate(plot.rows):
        if row.estimate:
            axes.hlines(position, row.estimate["low"], row.estimate["high"], color="black")
            axes.plot(row.estimate["value"], position, "o", color="black", clip_on=False)
    axes.axvline(plots.CHANCE, color="grey", linestyle="--", linewidth=1)
    axes.set(xlabel=plot.title, xlim=(ticks[0], ticks[-1]), ylim=(len(plot.rows) - 0.5, -0.5))
    axes.set_yticks(positions, [row.variant for row in plot.rows])
    values = axes.secondary_yaxis("right")
    labels = [f"{format_estimate(row.estimate)}  {row.verdict_title}" for row in plot.rows]
    values.set_ticks(positions, labels)
    values.tick_params(length=0, pad=8)
    values.spines["right"].set_visible(False)
    return figure


def _draw_line_plot(plot: LinePlot) -> Figure:
    figure = Figure((6.4, 3.8), layout="constrained")
    axes, x_ticks, y_ticks = figure.subplots(), plot.x_axis.ticks, plot.y_axis.ticks
    x_limits, y_limits = (x_ticks[0], x_ticks[-1]), (y_ticks[0], y_ticks[-1])
    if plot.chance:
        axes.plot(x_limits, plot.chance, color="silver", linewidth=1, label="Chance")
    for index, line in enumerate(plot.lines):
        color, dashes = plots.get_line_style(index)
        marker = "o" if line.intervals else ""
        style = (0, dashes) if dashes else "solid"
        axes.plot(line.x, line.y, color=color, linestyle=style, marker=marker, label=line.label)
        if line.intervals:
            lows, highs = zip(*line.intervals, strict=True)
            axes.vlines(line.x, lows, highs, color=color, linewidth=1)
    axes.set(xlabel=plot.x_axis.title, xlim=x_limits, ylabel=plot.y_axis.title, ylim=y_limits)
    figure.legend(loc="outside right upper", frameon=False, handlelength=4)
    return figure


def _draw_heat_map(plot: HeatMap) -> Figure:
    figure = Figure((1 + 2.6 * len(plot.panels), 2.9), layout="constrained")
    all_axes = figure.subplots(1, len(plot.panels), squeeze=False)[0]
    colormap = LinearSegmentedColormap.from_list("heat", plots.HEAT_COLORS)
    low, high = plot.limits
    for axes, (title, values) in zip(all_axes, plot.panels.items(), strict=True):
        extent = (0, values.shape[1], values.shape[0], 0)
        image = axes.imshow(values, cmap=colormap, vmin=low, vmax=high, extent=extent)
        if plot.marked is not None:
            segments = [(s[:2], s[2:]) for s in plots.find_outline_segments(plot.marked)]
            axes.add_collection(LineCollection(segments, colors=plots.OUTLINE_COLOR))
        axes.set_title(title)
        axes.set_axis_off()
    figure.colorbar(image, ax=all_axes, shrink=0.8, label=plot.scale_title)
    return figure
