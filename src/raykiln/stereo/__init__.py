"""Rough depths for posed photos in a second or two, with no training.

`photos` shrinks and straightens them, `matching` finds the depths that two photos agree on, and
`infill` guesses the rest.
"""
