"""From a file or options to a plan, and carrying a plan out."""
