"""The training benchmark: its contenders, their work, and the program that times one."""
