"""The process and its surroundings: settings, logs, traces, child processes and the machine's limits."""
