"""Running code that may hang or crash, at no cost to the process that waits for it."""
