"""Renders the grids of a diff as HTML with inline styles. The translucent colors suit any theme."""

from html import escape

from ..diff_grids import ROW_MARKERS, Grid, GridCell, GridRow

_REMOVED_STYLE = "background:rgba(248,81,73,0.2)"
_ADDED_STYLE = "background:rgba(46,160,67,0.2)"
_ROW_STYLES = {"removed": _REMOVED_STYLE, "added": _ADDED_STYLE}
_MUTED_STYLE = "color:var(--jp-ui-font-color1,#424242)"
_CELL_STYLE = "padding:2px 8px;text-align:left;white-space:pre;max-width:none"
_TABLE_STYLE = "margin:0;border-collapse:collapse;table-layout:auto;font-size:12px"
_MONOSPACE_STYLE = "font-family:var(--jp-code-font-family,monospace)"


def render_grid(grid: Grid) -> str:
    header = "".join(
        f'<th scope="col" style="{_CELL_STYLE}">{escape(text)}</th>' for text in ["", *grid.header]
    )
    head = f"<thead><tr>{header}</tr></thead>" if grid.header else ""
    body = f'<tbody style="{_MONOSPACE_STYLE}">{"".join(map(_render_row, grid.rows))}</tbody>'
    caption = f'<div style="{_MUTED_STYLE};font-size:12px;margin:6px 0 2px">{escape(grid.caption)}</div>'
    region = f'role="region" tabindex="0" aria-label="{escape(grid.caption)}" style="overflow-x:auto"'
    return f'{caption}<div {region}><table style="{_TABLE_STYLE}">{head}{body}</table></div>'


def _render_row(row: GridRow) -> str:
    marker = f'<span role="img" aria-label="{row.status}">{ROW_MARKERS[row.status]}</span>'
    cells = "".join(
        f'<td style="{_CELL_STYLE}">{cell}</td>' for cell in [marker, *map(_render_cell, row.cells)]
    )
    return f'<tr style="{_ROW_STYLES.get(row.status, "background:none")}">{cells}</tr>'


def _render_cell(cell: GridCell) -> str:
    old, new = escape(cell.old_text or ""), escape(cell.text)
    if cell.is_changed:
        old = old and f'<del style="{_REMOVED_STYLE};text-decoration:none;padding:0 2px">{old}</del>'
        new = new and f'<ins style="{_ADDED_STYLE};text-decoration:none;padding:0 2px">{new}</ins>'
    return " → ".join(filter(None, [old, new]))
