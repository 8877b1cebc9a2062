/** Converts a cell's outputs to the kernel's `Output` records, with truncated text and downscaled images. */

import type { IOutput } from "@jupyterlab/nbformat";

export interface Output {
  kind: "stdout" | "stderr" | "display" | "result" | "error";
  text: string;
  image?: { media_type: "image/png"; data: string };
}

const MAX_OUTPUTS = 40;
const MAX_CHARACTERS = 20_000;
const MAX_IMAGES = 4;
const MAX_IMAGE_SIDE = 1024;
// eslint-disable-next-line no-control-regex
const stripColors = (text: string) => text.replace(/\u001b\[[\d;]*m/g, "");

const joinLines = (text: unknown) =>
  Array.isArray(text) ? text.join("") : typeof text === "string" ? text : "";

/** Truncate the middle of `text` at word boundaries: the kernel's redactor would miss a partial API key. */
export function truncateMiddle(text: string): string {
  if (text.length <= MAX_CHARACTERS) return text;
  const splitWords = (part: string) => part.split(/(?<=\s)/);
  const head = splitWords(text.slice(0, MAX_CHARACTERS / 2)).slice(0, -1);
  const tail = splitWords(text.slice(-MAX_CHARACTERS / 2)).slice(1);
  return `${head.join("")}\n[the middle is left out]\n${tail.join("")}`;
}

function describeOutput(output: IOutput): Output {
  const buildOutput = (kind: Output["kind"], text: string) => ({
    kind,
    text: truncateMiddle(stripColors(text)),
  });
  if (output.output_type === "stream") {
    return buildOutput(output.name === "stderr" ? "stderr" : "stdout", joinLines(output.text));
  }
  if (output.output_type === "error") {
    const traceback = Array.isArray(output.traceback) ? output.traceback : [];
    return buildOutput("error", [`${output.ename}: ${output.evalue}`, ...traceback].join("\n"));
  }
  const data = (output.data ?? {}) as Record<string, unknown>;
  const text = joinLines(data["text/markdown"] ?? data["text/plain"]) || `[${Object.keys(data).join(", ")}]`;
  return buildOutput(output.output_type === "execute_result" ? "result" : "display", text);
}

async function extractImage(output: IOutput): Promise<Output["image"]> {
  const data = (output.data ?? {}) as Record<string, unknown>;
  const type = ["image/png", "image/jpeg"].find((type) => type in data);
  if (!type) return undefined;
  const bytes = Uint8Array.from(atob(joinLines(data[type])), (character) => character.charCodeAt(0));
  const bitmap = await createImageBitmap(new Blob([bytes], { type }));
  const scale = Math.min(1, MAX_IMAGE_SIDE / Math.max(bitmap.width, bitmap.height));
  const canvas = document.createElement("canvas");
  canvas.width = Math.ceil(bitmap.width * scale);
  canvas.height = Math.ceil(bitmap.height * scale);
  const context = canvas.getContext("2d")!;
  // Transparent plots assume a white background.
  context.fillStyle = "white";
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  return { media_type: "image/png", data: canvas.toDataURL().split(",")[1] };
}

export async function describeOutputs(cellOutputs: IOutput[]): Promise<Output[]> {
  const excess = cellOutputs.length - MAX_OUTPUTS;
  const marker: IOutput = { output_type: "stream", name: "stdout", text: `[${excess} outputs are left out]` };
  const selected = excess > 0 ? cellOutputs.toSpliced(MAX_OUTPUTS / 2, excess, marker) : cellOutputs;
  const outputs = selected.map(describeOutput);
  let imageCount = 0;
  for (const [index, output] of selected.entries()) {
    if (imageCount === MAX_IMAGES) break;
    // If an image fails to decode, the output keeps only its text.
    outputs[index].image = await extractImage(output).catch(() => undefined);
    if (outputs[index].image) imageCount += 1;
  }
  return outputs;
}
