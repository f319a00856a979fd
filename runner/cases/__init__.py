"""`baton test`: plays the cases in `.baton/tests` as dry runs, and writes a case from a real run.

case_files.py finds the files, and case.py reads one, with assumptions.py and expectations.py.
player.py plays a case on the simulator, and results.py compares what it expects with what happened.
"""
