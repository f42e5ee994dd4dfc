"""The checks. They need no model, nbgrader or Jupyter.

`engine` finds and runs one, `spec` says what one is made of, and `lessons/NN_name/EXERCISE.py` is each one.
"""

OTHER_SET = "is on a class's own incidents"  # a mistake that may be the marker's
