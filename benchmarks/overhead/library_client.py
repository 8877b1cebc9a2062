"""A client of this library or of open-data-sci, which has the same import name.

It runs as a script in any environment. Each input line is a prompt, or code to run in the workspace.
"""

import asyncio
import json
import sys


async def main() -> None:
    import opendatasci

    to_request = opendatasci.Invocation.from_text if hasattr(opendatasci, "Invocation") else str
    async with opendatasci.create_agent(".") as agent:
        while line := await asyncio.to_thread(sys.stdin.readline):
            kind, text = json.loads(line)
            if kind == "code":
                exec(text, agent.workspace.variables)
            else:
                async for event in agent.astream(to_request(text)):
                    if event.type in ("error", "input_required"):
                        raise SystemExit(f"The turn did not end in an answer: {event}")
            print("done", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
