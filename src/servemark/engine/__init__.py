"""The load generator: a plan goes in, measurements come out. Wraps the Rust engine."""
