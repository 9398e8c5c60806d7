"""Running servers: the supervisor, ports, core pinning and the resource monitor."""
