"""The user's function as a program: its trace, its precision and its identity.

`precision` is the entry. It has `integers` and `arguments` find a trace that means what the user's
own call does, `pitfalls` refuse one that cannot, and `remedies` explain a failure. `identity` says
whether two programs are the same.
"""
