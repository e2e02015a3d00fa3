"""The alerts about what did not happen: a valid file, a due run, or a success."""
