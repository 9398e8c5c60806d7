"""These run inside a server, like `guest/`. A library is imported only when it is asked for."""
