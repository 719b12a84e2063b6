"""The benchmark. Each part is a module whose `main(session)` measures and publishes one table."""
