schemaVersion: v1alpha1
name: hello
description: Change a file on a new branch, and test the change there.
# With an agent, also switch this on. It keeps the steps from your files and the job's token.
# defaults: { requires: { isolation: sandbox } }
steps:
  - id: change
    workspace: new # A copy on a branch of its own. Your checkout is never touched.
    # deliver: pr # Opens a pull or merge request for that branch.
    workflow:
      steps:
        - id: edit
          workspace: continue # It may edit the copy, and Baton commits what it changed.
          command: echo "Hello from Baton, in run $BATON_RUN." >> HELLO.md
          # For a coding agent (claude, codex or opencode), put this in place of the command:
          # prompt: Write HELLO.md, with three sentences on what this repository is for.
        - id: test
          needs: edit
          command: test -s HELLO.md && cat HELLO.md # Put your own tests here.
