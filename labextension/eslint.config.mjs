import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import ts from "typescript-eslint";

export default defineConfig(
  { ignores: ["dist", "lib"] },
  js.configs.recommended,
  ts.configs.recommended,
  {
    files: ["src/**/*.{ts,tsx}"],
    languageOptions: { parserOptions: { projectService: true } },
    rules: { "@typescript-eslint/no-floating-promises": "error", eqeqeq: "error" },
  },
  {
    // The chat view and the widgets also run in hosts other than JupyterLab.
    files: ["src/chat/**", "src/widgets/**"],
    rules: { "no-restricted-imports": ["error", { patterns: ["@jupyterlab/*", "@lumino/*"] }] },
  },
);
