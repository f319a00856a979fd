"""The git side of a run: step worktrees, commits, bundles, and pushes to origin.

Start with `worktree_manager`, which gives a step its worktree, and `publish`, which pushes the
result. Both build on `repository`, the user's clone.
"""
