import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { Icon } from "../Icon";

interface Props {
  class: string;
  title: ComponentChildren;
  /** The expanded state until the user toggles the section. */
  open?: boolean;
  children: ComponentChildren;
}

/** A collapsible section. Collapsed children are not rendered, which keeps long threads fast. */
export function Collapsible(props: Props) {
  const [override, setOverride] = useState<boolean | null>(null);
  const open = override ?? props.open ?? false;
  const toggleOpen = () => setOverride(!open);
  return (
    <div class={`ods-collapsible ${props.class}`}>
      <button type="button" class="ods-collapsible-title" aria-expanded={open} onClick={toggleOpen}>
        <Icon name="chevron" />
        {props.title}
      </button>
      {open && <div class="ods-collapsible-body">{props.children}</div>}
    </div>
  );
}
