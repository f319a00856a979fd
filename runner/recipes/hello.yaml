schemaVersion: v1alpha1
name: hello
description: Change a file on a new branch, and test the change there.
on: {} # No event starts it. In CI, start it by hand.
# With an agent, also uncomment this. The sandbox hides your files and the job's token from steps.
# defaults: { requires: { isolation: sandbox } }
steps:
  - id: change
    workspace: new # A worktree on a new branch. Your checkout is never touched.
    # deliver: pr # Opens a pull or merge request for that branch.
    workflow:
      steps:
        - id: edit
          workspace: continue # Edits that worktree. Baton commits the changes.
          command: echo "Hello from Baton, in run $BATON_RUN." >> HELLO.md
          # For a coding agent (such as claude or codex), replace the command with this:
          # prompt: Write HELLO.md, with three sentences on what this repository is for.
        - id: test
          needs: edit
          command: test -s HELLO.md && cat HELLO.md # Put your own tests here.
