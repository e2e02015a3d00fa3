"""Takes a consistent copy of a project, and brings it up in another folder."""
