"""`evals.py improve`: search for a better prompt on open cases, and test it once on sealed ones.

`preparing` settles all that can be settled before a call, and `improving` does the rest.
`rubric` makes the same kind of job out of a judge and a person's labels.
"""
