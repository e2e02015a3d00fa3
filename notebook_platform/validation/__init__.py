"""The checks that read a project's code as well as its registry."""
