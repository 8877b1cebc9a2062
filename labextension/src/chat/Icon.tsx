const PATHS = {
  check: "M3 8.5l3.2 3L13 4.5",
  cross: "M4 4l8 8M12 4l-8 8",
  chevron: "M6 3.5L10.5 8 6 12.5",
  plus: "M8 3v10M3 8h10",
  up: "M8 13V3M3.5 7.5L8 3l4.5 4.5",
  down: "M8 3v10M3.5 8.5L8 13l4.5-4.5",
  stop: "M5 5h6v6H5zM7 7h2v2H7z",
  copy: "M6 6h7.5v7.5H6zM3.5 10h-1V2.5H10v1",
  export: "M8 10V2.5M5 5l3-3 3 3M3 9v4.5h10V9",
  cell: "M2 3.5h12v9H2zM8 6v4M6 8h4",
  undo: "M5.5 3L2.5 6l3 3M3 6h6.5a3.5 3.5 0 010 7H7",
  retry: "M13 8a5 5 0 11-1.6-3.7M12.5 1.8v3h-3",
  continue: "M5 3l7.5 5L5 13z",
  warning: "M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.1",
  spinner: "M8 2.5A5.5 5.5 0 112.5 8",
  chart: "M2.5 2.5v11h11M5.5 11V8M8.5 11V4.5M11.5 11V6.5",
};

export type IconName = keyof typeof PATHS;

export function Icon({ name }: { name: IconName }) {
  return (
    <svg class={`ods-icon ods-icon-${name}`} viewBox="0 0 16 16" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}
