"""The features that follow a run or prepare a task's attempt."""
