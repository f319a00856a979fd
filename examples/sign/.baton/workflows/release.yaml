schemaVersion: v1alpha1
name: release
description: Build a release in one job, and sign it in another that alone has the key.
timeout: 30m
steps:
  - id: test
    command: make test

  - id: build
    needs: test
    command: make dist
    artifacts: [dist/*]

  # Runs none of the project's code: it only reads the built files.
  - id: sign
    needs: build
    requires: { env: [SIGNING_KEY] }
    command: |
      mkdir -p dist
      cp -R "$BATON_ARTIFACTS/build/dist/." dist
      cd dist
      sums=$(find . -type f ! -name 'SHA256SUMS*' -exec sha256sum {} + | sort -k 2)
      echo "$sums" > SHA256SUMS

      key=$(mktemp)
      trap 'rm "$key"' EXIT
      echo "$SIGNING_KEY" | base64 --decode > "$key"
      ssh-keygen -Y sign -f "$key" -n file < SHA256SUMS > SHA256SUMS.sig
