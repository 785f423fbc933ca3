"""What runs inside the recorded process: spans, the running line, and the frameworks' allocators."""
