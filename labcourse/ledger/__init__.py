"""What a marks folder stores, and how a row of marks follows from it.

Stored      facts (hand-ins and decisions, only ever added), outcomes (a cache), course (the folder), migrate
Adding      intake (a download), roster, editions (a lesson's tests), decisions (the command line)
The rule    cases (whose it is, and which attempts compete), lateness, inactive, totals, rows. All are pure
nbgrader    gradebook and shown: formgrader's view of the rows, whose edits come back as decisions
"""
