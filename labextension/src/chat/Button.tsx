import type { ButtonHTMLAttributes } from "preact";
import { Icon, type IconName } from "./Icon";

const CLASSES = { default: "ods-button", primary: "ods-button ods-primary", text: "ods-text-button" };

interface Props extends Omit<ButtonHTMLAttributes<HTMLButtonElement>, "class"> {
  variant?: keyof typeof CLASSES;
  icon?: IconName;
  class?: string;
}

export function Button({ variant = "default", icon, class: extraClass = "", children, ...rest }: Props) {
  return (
    <button type="button" class={`${CLASSES[variant]} ${extraClass}`} {...rest}>
      {icon && <Icon name={icon} />} {children}
    </button>
  );
}

export function IconButton({ label, ...rest }: Props & { label: string }) {
  return <Button variant="text" title={label} aria-label={label} {...rest} />;
}
