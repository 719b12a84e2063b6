"""Time and memory. A part is a function of a `Session` that publishes one table."""
