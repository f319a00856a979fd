"""What concerns a coding agent's session: what it may start, its skills, and its turns at a run.

A session drives a run in short calls, but steps take long. So a *worker* (worker.py), which is
Baton's ordinary driver in the background, holds the leases. It runs every step but the prompts.
Those it offers as *tasks* (prompts.py), through files in the run's folder (exchange.py). Each call
of `baton turn` passes on a result, waits until the session has something to do (calls.py), and
prints that as a *turn* (turn.py). A call holds nothing, so it may be killed or repeated.
"""
