/** Pins the log to its end while the user is scrolled there, and otherwise preserves the scroll position. */

import { useLayoutEffect, useRef, useState } from "preact/hooks";

const END_THRESHOLD_PX = 8;
const START_THRESHOLD_PX = 400;

export function useScrollAnchor(firstTurnId: string | undefined, onNearStart: () => void) {
  const logRef = useRef<HTMLDivElement>(null);
  const [isAtEnd, setAtEnd] = useState(true);
  const state = useRef({ isPinned: true, top: 0, hasRequestedPage: false, onNearStart }).current;
  state.onNearStart = onNearStart;

  const scrollTo = (top: number) => {
    logRef.current!.scrollTop = top;
    state.top = logRef.current!.scrollTop;
  };
  const scrollToEnd = () => {
    setAtEnd((state.isPinned = true));
    scrollTo(logRef.current!.scrollHeight);
  };

  useLayoutEffect(() => {
    const element = logRef.current!;
    const onScroll = () => {
      const { scrollTop, scrollHeight, clientHeight } = element;
      if (!clientHeight) return;
      // Appended content also increases the distance from the end, so only an upward scroll unpins.
      if (scrollHeight - scrollTop - clientHeight < END_THRESHOLD_PX) state.isPinned = true;
      else if (scrollTop < state.top) state.isPinned = false;
      state.top = scrollTop;
      setAtEnd(state.isPinned);
      if (!state.isPinned && scrollTop < START_THRESHOLD_PX && !state.hasRequestedPage) {
        state.hasRequestedPage = true;
        state.onNearStart();
      }
    };
    // A section that the user expands must stay under the pointer.
    const unpinOnExpand = (event: Event) => {
      if ((event.target as Element).closest(".ods-collapsible-title[aria-expanded=false]"))
        state.isPinned = false;
    };
    const observer = new ResizeObserver(() => (state.isPinned ? scrollTo(element.scrollHeight) : onScroll()));
    observer.observe(element);
    observer.observe(element.firstElementChild!);
    element.addEventListener("scroll", onScroll, { passive: true });
    element.addEventListener("click", unpinOnExpand, { capture: true });
    return () => observer.disconnect();
  }, []);

  // Compensate for prepended turns. Native scroll anchoring is inactive at offset 0 and absent in Safari.
  const renderedFirstTurnId = useRef(firstTurnId);
  const anchor =
    renderedFirstTurnId.current === firstTurnId ? null : logRef.current?.querySelector(".ods-turn");
  const anchorTop = anchor?.getBoundingClientRect().top ?? 0;
  useLayoutEffect(() => {
    renderedFirstTurnId.current = firstTurnId;
    state.hasRequestedPage = false;
    if (anchor?.isConnected && !state.isPinned) {
      const offset = anchor.getBoundingClientRect().top - anchorTop;
      scrollTo(logRef.current!.scrollTop + offset);
    }
  }, [firstTurnId]);

  return { logRef, isAtEnd, scrollToEnd };
}
