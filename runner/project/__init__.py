"""The user's repository and its runs. Start with project.py, then new_run.py and open_run.py."""
