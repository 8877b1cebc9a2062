"""The kernel side of the chat view, for both the sidebar and the inline panel."""
