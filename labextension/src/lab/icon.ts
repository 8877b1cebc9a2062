import { LabIcon } from "@jupyterlab/ui-components";

/** A bar chart in a speech bubble. */
export const icon = new LabIcon({
  name: "opendatasci:icon",
  svgstr: `<svg xmlns="http://www.w3.org/2000/svg" width="16" viewBox="0 0 24 24">
    <g class="jp-icon3" fill="#616161">
      <path fill-rule="evenodd" d="M5 2h14a3 3 0 0 1 3 3v11a3 3 0 0 1-3 3h-8l-5 4v-4H5a3 3 0 0 1-3-3V5a3 3 0 0 1 3-3z
        M5 4a1 1 0 0 0-1 1v11a1 1 0 0 0 1 1h14a1 1 0 0 0 1-1V5a1 1 0 0 0-1-1z"/>
      <path d="M6.5 11h2.6v4H6.5zM10.7 8.5h2.6V15h-2.6zM14.9 6h2.6v9h-2.6z"/>
    </g>
  </svg>`,
});
