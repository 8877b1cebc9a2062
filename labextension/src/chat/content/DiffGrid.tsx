import type { Grid, GridCell } from "../protocol";

const MARKERS = { removed: "−", added: "+", changed: "~", unchanged: "", gap: "⋯" };

export function DiffGrid({ grid }: { grid: Grid }) {
  return (
    <div class={`ods-grid ods-grid-${grid.kind}`}>
      <small>{grid.caption}</small>
      {/* Focusable, so that the arrow keys scroll a wide grid. */}
      <div role="region" tabIndex={0} aria-label={grid.caption}>
        <table>
          {grid.header.length > 0 && (
            <thead>
              <tr>
                <td />
                {grid.header.map((text, index) => (
                  <th key={index} scope="col">
                    {text}
                  </th>
                ))}
              </tr>
            </thead>
          )}
          <tbody>
            {grid.rows.map((row, rowIndex) => (
              <tr key={rowIndex} class={`ods-row-${row.status}`}>
                <td>
                  <span role="img" aria-label={row.status}>
                    {MARKERS[row.status]}
                  </span>
                </td>
                {row.cells.map((cell, index) => (
                  <Cell key={index} cell={cell} />
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
    </div>
  );
}

function Cell({ cell: { text, old_text, is_changed } }: { cell: GridCell }) {
  return (
    <td>
      {old_text && (is_changed ? <del>{old_text}</del> : old_text)}
      {old_text && text && " → "}
      {text && (is_changed ? <ins>{text}</ins> : text)}
    </td>
  );
}
