// The inline panel's only widget state. The view bundle arrives as a message, so notebooks never store it.
export default {
  render({ model, el }) {
    let isDisposed = false;
    let dispose;
    async function loadBundle(message) {
      if (message.type !== "bundle") return;
      model.off("msg:custom", loadBundle);
      const url = URL.createObjectURL(new Blob([message.source], { type: "text/javascript" }));
      const { default: widget } = await import(url);
      URL.revokeObjectURL(url);
      if (!isDisposed) dispose = widget.render({ model, el });
    }
    function cleanUp() {
      isDisposed = true;
      model.off("msg:custom", loadBundle);
      model.off("comm_live_update", cleanUp);
      dispose?.();
    }
    model.on("msg:custom", loadBundle);
    // The kernel has restarted or shut down.
    model.on("comm_live_update", cleanUp);
    model.send({ type: "load" });
    return cleanUp;
  },
};
