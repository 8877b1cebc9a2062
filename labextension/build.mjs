/** Bundle the widgets into the Python package, and the extension into lib/ for Jupyter's builder. */

import { build } from "esbuild";
import { readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";

const STATIC_DIRECTORY = "../jupyter_opendatasci/notebook/static";
const commonOptions = { bundle: true, format: "esm", target: "es2022", loader: { ".css": "text" } };

const { metafile } = await build({
  ...commonOptions,
  entryPoints: { widget: "src/widgets/chatPanel.ts", buttons: "src/widgets/questionButtons.ts" },
  outdir: STATIC_DIRECTORY,
  minify: true,
  metafile: true,
});

const getPackageName = (path) => /^node_modules\/((@[^/]+\/)?[^/]+)/.exec(path)?.[1] ?? [];
const licenses = [...new Set(Object.keys(metafile.inputs).flatMap(getPackageName))].sort().flatMap((name) =>
  readdirSync(`node_modules/${name}`)
    .filter((file) => /^licen[cs]e/i.test(file))
    .map((file) => `${name}\n\n${readFileSync(`node_modules/${name}/${file}`, "utf8")}`),
);
writeFileSync(`${STATIC_DIRECTORY}/third-party-licenses.txt`, licenses.join(`\n${"-".repeat(80)}\n`));

rmSync("lib", { recursive: true, force: true });
// With code splitting, JupyterLab fetches the chat view only when the sidebar first displays it.
await build({
  ...commonOptions,
  entryPoints: ["src/index.ts"],
  outdir: "lib",
  splitting: true,
  external: ["@jupyterlab/*", "@lumino/*"],
});
