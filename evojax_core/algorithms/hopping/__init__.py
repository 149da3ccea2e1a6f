"""Basin hopping (Wales and Doye 1997), with several walkers and no step size or temperature to set.

Each walker sits in a local optimum. It *hops* to another point, descends from there, and moves to
the optimum that it reaches if that is not much worse. Every generation is one step of each walker's
descent, so none waits for another.
"""
