"""The user's function as a program: its trace, its precision and its identity."""
