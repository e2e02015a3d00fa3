"""The `nbp` command parses options, calls `service`, and prints what it returns."""
