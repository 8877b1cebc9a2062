import { Fragment } from "preact";
import { useEffect, useState } from "preact/hooks";
import { Code } from "../content/Code";
import { Markdown } from "../content/Markdown";
import { Output } from "../content/Output";
import { Icon } from "../Icon";
import type { OutputPart, StepPart, Worker } from "../protocol";
import { Collapsible } from "./Collapsible";

const ICONS = { writing: "spinner", running: "spinner", done: "check", failed: "cross" } as const;

function isRichOutput(output: OutputPart): boolean {
  return Boolean(output.html || output.plot);
}

/** A tool call. Its code and text outputs collapse when it finishes; tables and plots stay visible. */
export function StepView({ step, turnId, startTime }: { step: StepPart; turnId: string; startTime: number }) {
  const renderOutput = (output: OutputPart, index: number) => (
    <Output key={index} output={output} turnId={turnId} />
  );
  if (step.workers.length > 0)
    return (
      <>
        {step.workers.map((worker) => (
          <WorkerView key={worker.number} worker={worker} turnId={turnId} />
        ))}
      </>
    );
  const title = (
    <>
      <span class="ods-step-title">{step.title}</span>
      <span class="ods-step-hint">
        {step.code.split("\n").find((line) => !/^(import |from |\s*$)/.test(line))}
      </span>
      {step.state === "running" && <ElapsedTime startTime={startTime} />}
      <StateIcon state={step.state} />
    </>
  );
  return (
    <>
      <Collapsible class="ods-step" title={title} open={step.state === "writing" || step.state === "running"}>
        {step.code && <Code code={step.code} language={step.language} />}
        {step.outputs.filter((output) => !isRichOutput(output)).map(renderOutput)}
      </Collapsible>
      {step.outputs.filter(isRichOutput).map(renderOutput)}
    </>
  );
}

/** One worker. Its task, code and text outputs collapse when it ends; the report or failure stays visible. */
function WorkerView({ worker, turnId }: { worker: Worker; turnId: string }) {
  const label = `Worker ${worker.number}`;
  const renderOutput = (output: OutputPart, index: number) => (
    <Output key={index} output={output} turnId={turnId} />
  );
  const title = (
    <>
      <span class="ods-step-title">{label}</span>
      <span class="ods-step-hint">{worker.task}</span>
      <StateIcon state={worker.state} />
    </>
  );
  return (
    <section class="ods-worker" aria-label={label}>
      <Collapsible class="ods-step" title={title} open={worker.state === "running"}>
        <p class="ods-worker-task">{worker.task}</p>
        {worker.steps.map((step, index) => (
          <Fragment key={index}>
            <Code code={step.code} language="python" />
            {step.outputs.filter((output) => !isRichOutput(output)).map(renderOutput)}
          </Fragment>
        ))}
      </Collapsible>
      {worker.steps.flatMap((step) => step.outputs.filter(isRichOutput)).map(renderOutput)}
      {worker.state === "done" && <Markdown text={worker.text} />}
      {worker.state === "failed" && (
        <div class="ods-failure">
          <p class="ods-plain">{worker.text}</p>
        </div>
      )}
    </section>
  );
}

function StateIcon({ state }: { state: StepPart["state"] }) {
  return (
    <span class="ods-state" role="img" aria-label={state}>
      <Icon name={ICONS[state]} />
    </span>
  );
}

function ElapsedTime({ startTime }: { startTime: number }) {
  const [, setTick] = useState(0);
  useEffect(() => {
    const timer = setInterval(() => setTick(performance.now()), 250);
    return () => clearInterval(timer);
  }, []);
  const seconds = Math.floor((performance.now() - startTime) / 1000);
  const minutes = seconds < 60 ? "" : `${Math.floor(seconds / 60)} min `;
  return <span class="ods-elapsed">{seconds > 0 && `${minutes}${seconds % 60} s`}</span>;
}
