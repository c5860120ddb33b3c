"""One module for each command, which plans its jobs and hands them to the runner."""
