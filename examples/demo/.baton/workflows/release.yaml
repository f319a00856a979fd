schemaVersion: v1alpha1
name: release
description: Prepare a release on two branches, then merge and sign it where the key is.
inputs: { version: string }
outputs: { signature: steps.sign.outputs.signature }
steps:
  # In the checkout, which a step may read but not change.
  - id: current
    command: printf '{"version":"%s"}' "$(cat VERSION)" > "$BATON_OUTPUT"
    output: { version: string }

  # These two run side by side, each in a worktree on a branch of its own.
  - id: bump
    needs: current
    workspace: new
    env: { VERSION: "{{ inputs.version }}" }
    command: printf '%s\n' "$VERSION" > VERSION

  - id: notes
    needs: current
    workspace: new
    env: { NEW: "{{ inputs.version }}", OLD: "{{ steps.current.outputs.version }}" }
    command: printf '%s follows %s.\n' "$NEW" "$OLD" >> CHANGELOG.md

  # Starts from a merge of both branches, and waits for a job that provides the key.
  - id: sign
    needs: [bump, notes]
    workspace: new
    requires: { env: [SIGNING_KEY] }
    command: |
      cat VERSION CHANGELOG.md | python3 -I -c '
      import hmac, os, sys
      print(hmac.new(os.environb[b"SIGNING_KEY"], sys.stdin.buffer.read(), "sha256").hexdigest())
      ' > SIGNATURE
      printf '{"signature":"%s"}' "$(cat SIGNATURE)" > "$BATON_OUTPUT"
    output: { signature: string }
