import { Component, type ComponentType, type FunctionComponent, h } from "preact";

/** Wrap `component` so that it re-renders only when the result of `getKey` changes. */
export function memo<P extends object>(
  component: FunctionComponent<P>,
  getKey: (props: P) => unknown,
): ComponentType<P> {
  return class extends Component<P> {
    override shouldComponentUpdate(next: P) {
      return getKey(next) !== getKey(this.props as P);
    }
    render() {
      return h(component, this.props as P);
    }
  };
}
