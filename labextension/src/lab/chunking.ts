const CHUNK_CHARACTERS = 1_000_000;

/** Serialize `value` to JSON without lone surrogates, in chunks below Jupyter Server's message size limit. */
export function serializeToChunks(value: unknown): string[] {
  const text = JSON.stringify(value, (_, item) =>
    typeof item === "string" ? item.replace(/\p{Surrogate}/gu, "\ufffd") : item,
  );
  const chunks = [];
  for (let start = 0, end; start < text.length; start = end) {
    end = start + CHUNK_CHARACTERS;
    if ((text.codePointAt(end - 1) ?? 0) > 0xffff) end += 1;
    chunks.push(text.slice(start, end));
  }
  return chunks;
}
