import { useState } from "preact/hooks";
import { useUniqueId } from "./useUniqueId";
import { Button } from "./Button";
import { useConnection, useServerMessages } from "./connection";
import type { Provider, Status } from "./protocol";

interface Props {
  status: Status;
  localModel: string;
  onClose(): void;
}

/** The model selection form. The API key is sent to the kernel once and is not stored in the page. */
export function Setup({ status, localModel, onClose }: Props) {
  const connection = useConnection();
  const radioGroupName = useUniqueId();
  const [provider, setProvider] = useState(status.provider);
  const [error, setError] = useState("");
  useServerMessages((message) => {
    if (message.type !== "setup_result") return;
    setError(message.error);
    if (!message.error) onClose();
  });

  const isCurrentProvider = !status.needs_setup && provider === status.provider;
  const choices: [Provider, string, string][] = [
    ["anthropic", "Anthropic", "Claude gives the best answers. It needs an API key."],
    [
      status.provider === "openai-responses" ? status.provider : "openai",
      "An OpenAI-compatible server",
      "Ollama, vLLM, llama.cpp or a hosted service.",
    ],
    ["local", "The embedded model", localModel],
  ];
  const onSubmit = (event: Event) => {
    event.preventDefault();
    const form = new FormData(event.currentTarget as HTMLFormElement);
    const getField = (name: string) => String(form.get(name) ?? "").trim();
    connection.send({
      type: "setup",
      provider,
      model: getField("model"),
      base_url: getField("base_url"),
      api_key: getField("api_key"),
    });
  };

  const isOpenAI = provider.startsWith("openai");
  const requiresKey = provider === "anthropic" && !isCurrentProvider;
  const fields = (
    <div class="ods-fields">
      {isOpenAI && (
        <label>
          Address
          <input
            name="base_url"
            type="url"
            required={provider === "openai"}
            placeholder="http://localhost:11434/v1"
            defaultValue={isCurrentProvider ? status.base_url : ""}
          />
        </label>
      )}
      {(isOpenAI || isCurrentProvider) && (
        <label>
          Model
          <input
            name="model"
            required={isOpenAI}
            spellcheck={false}
            defaultValue={isCurrentProvider ? status.model : ""}
          />
        </label>
      )}
      {provider !== "local" && (
        <label>
          API key
          {requiresKey ? "" : isCurrentProvider ? " (empty keeps the present one)" : " (if it needs one)"}
          <input name="api_key" type="password" autocomplete="off" required={requiresKey} />
          <small>
            It stays in this kernel’s memory, never in the notebook. To keep it for good, set{" "}
            <code>{isOpenAI ? "OPENAI_API_KEY" : "ANTHROPIC_API_KEY"}</code> before starting Jupyter.
          </small>
        </label>
      )}
    </div>
  );

  return (
    <form class="ods-setup" aria-label="Choose a model" onSubmit={onSubmit}>
      <h2>Choose a model</h2>
      {choices.map(([value, title, detail]) => (
        <div key={value} class={value === provider ? "ods-choice ods-selected" : "ods-choice"}>
          <label>
            <input
              type="radio"
              name={radioGroupName}
              checked={value === provider}
              onChange={() => setProvider(value)}
            />
            <span>
              <strong>{title}</strong>
              <small>{detail}</small>
            </span>
          </label>
          {value === provider && fields}
        </div>
      ))}
      {error && (
        <p class="ods-failure" role="alert">
          {error}
        </p>
      )}
      <div class="ods-buttons">
        <Button type="submit" variant="primary">
          Use this model
        </Button>
        {!status.needs_setup && <Button onClick={onClose}>Cancel</Button>}
      </div>
    </form>
  );
}
