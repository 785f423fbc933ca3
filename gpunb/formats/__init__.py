"""Text to samples: one module a format, and the reader that feeds them."""
