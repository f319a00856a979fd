"""The built-in driver: leases a run's steps, executes them and reports their results.

Start with `Driver.work` in `driver.py`. The code that executes one step is in `steps/`.
"""
