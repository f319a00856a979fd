"""Run one CI job (`baton ci`). Start at job.py; the job's inputs are in inputs.py."""
