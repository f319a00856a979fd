name: Baton
description: Run a graph of shell commands and coding-agent prompts, from one CI job to the next.
branding: { icon: git-merge, color: purple }

# The inputs come from runner/ci/inputs.py.
inputs:
  # BEGIN inputs: written by `make generate`
  workflow:
    description: The workflow to start, or to resume if this pipeline has its run. Empty only
      resumes.
  role:
    description: 'This job''s part in a generated pipeline: start, work, publish, commands or
      events.'
  wake:
    description: 'Go on with the parked runs that can: those of the event''s thread, or else
      all.'
    default: 'false'
  inputs:
    description: The workflow's inputs, as YAML or JSON.
  input:
    description: More inputs, one NAME=VALUE a line, each read by its declared type.
  last-valid:
    description: Start from the last valid version of a workflow whose file is invalid.
    default: 'false'
  env:
    description: The names of the secrets that this job provides, with commas between them.
  labels:
    description: The labels of this job or machine, with commas between them.
  install:
    description: Agent CLIs to install at their tested versions, such as claude,codex.
  tools:
    description: Which agent tool each name stands for, such as default=claude,review=codex.
  only:
    description: Take only the steps whose paths match these globs.
  assets:
    description: A folder of team assets for agents, copied into every worktree.
  cache-dir:
    description: A folder for the caches of `setup.cache`, which your pipeline keeps between
      jobs.
  respond:
    description: Answer a gate first, as STEP=CHOICE.
  note:
    description: A note to record with the answer.
  run:
    description: The id of a run to resume, from an earlier pipeline.
  key:
    description: Which run, where a pipeline has several.
  shard:
    description: This job's share of the scattered items, as I/N.
  shards:
    description: With scatter, the most shards that the shards output lists.
    default: '16'
  setup:
    description: Run setup. If false, the steps that need it are held.
    default: 'true'
  push:
    description: Let this job push and deliver.
    default: 'true'
  checkpoint:
    description: Write the run ref on origin.
    default: 'true'
  comment:
    description: Keep a status comment on the issue or pull request.
    default: 'true'
  handoff:
    description: A later job continues, so an unfinished run does not fail this one.
    default: 'false'
  park:
    description: A run that waits only at a gate, a `wait` or a usage limit does not fail this
      job.
    default: 'false'
  scatter:
    description: Run up to the fan-outs, and leave their items to shards.
    default: 'false'
  strict:
    description: Hold a step if any of its limits cannot be enforced.
    default: 'false'
  best-effort:
    description: Run a step without a sandbox or network limit that cannot be enforced here.
    default: 'false'
  auto-approve:
    description: Approve the gates that are not required, and take each choice's default.
    default: 'false'
  max-parallel:
    description: The most steps that run at once, by default 4.
  max-duration:
    description: Stop the steps and hand off after this long, such as 50m.
  retry-failed:
    description: Retry what failed the run. A job that is run again does so anyway.
    default: 'false'
  takeover:
    description: Take a run that another job has claimed, without waiting.
    default: 'false'
  allow-any-actor:
    description: Let someone without write access start a run.
    default: 'false'
  dir:
    description: Baton's folder in the checkout, if not .baton.
  verbose:
    description: Trace git calls, API calls and claims on standard error, with secrets masked.
    default: 'false'
  token:
    description: The token for pushes, pull requests and comments. Without it, pushes use the
      checkout's credentials, and the rest GH_TOKEN or the job's own token.
  state-key:
    description: A secret that encrypts the handoff and the run ref. One that turns out empty
      is an error.
    default: none
  retention-days:
    description: How many days the handoff is kept. By default, the repository's setting.
  working-directory:
    description: The checkout to work in.
    default: .
  sandbox:
    description: Whether to make bubblewrap work on a GitHub-hosted runner, which takes sudo.
      With auto, only if a file in Baton's folder has a prompt, asks for a sandbox or limits
      the network.
    default: auto
  variant:
    description: What tells this job from others of the same name. Set it only where a pipeline
      calls one reusable workflow twice.
    default: ${{ toJSON(matrix) }}
  # END inputs

outputs:
  # BEGIN outputs: written by `make generate`
  run:
    description: The run's id.
    value: ${{ steps.baton.outputs.run }}
  status:
    description: One of waiting, succeeded, failed and cancelled, or skipped if no run was started.
    value: ${{ steps.baton.outputs.status }}
  end:
    description: The end that the run reached, if any.
    value: ${{ steps.baton.outputs.end }}
  refused:
    description: Whether a refused approval stopped a part of the run, as true or false.
    value: ${{ steps.baton.outputs.refused }}
  outputs:
    description: The workflow's outputs, as a JSON object.
    value: ${{ steps.baton.outputs.outputs }}
  branches:
    description: The run's branches, as a JSON list.
    value: ${{ steps.baton.outputs.branches }}
  pr-urls:
    description: The pull requests that the run delivered, as a JSON list.
    value: ${{ steps.baton.outputs.pr-urls }}
  tokens:
    description: How many tokens the run has used, in all its jobs.
    value: ${{ steps.baton.outputs.tokens }}
  cost-usd:
    description: The run's estimated cost in US dollars, in all its jobs. It leaves out what
      has no known price, and is empty if that is everything.
    value: ${{ steps.baton.outputs.cost-usd }}
  shards:
    description: After a scatter, the shards for a matrix, as a JSON list such as ["1/2","2/2"].
    value: ${{ steps.baton.outputs.shards }}
  # END outputs

runs:
  using: composite
  steps:
    # The default applies only where the input is left out, and a secret that is not set is empty.
    - name: Refuse an empty state key
      if: inputs.state-key == ''
      shell: bash
      run: |
        echo "::error::The state-key input is empty, so the run would be stored unencrypted." \
          "Set its secret. A fork's or Dependabot's pull request gets no secrets."
        exit 2

    - name: Install Baton
      id: install
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/scripts/prepare-action.sh"

    - name: Prepare the sandbox
      if: inputs.sandbox != 'false' && (inputs.role == '' || inputs.role == 'work')
      shell: bash
      env:
        SANDBOX: ${{ inputs.sandbox }}
        CHECKOUT: ${{ inputs.working-directory }}
        FOLDER: ${{ inputs.dir }}
      run: bash "$GITHUB_ACTION_PATH/scripts/prepare-sandbox.sh"

    - name: Download the handoffs
      id: download
      continue-on-error: true
      uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
      with:
        pattern: baton-*
        path: ${{ steps.install.outputs.from }}/first

    # With a token it uses the REST API, which serves what the runner's own service may refuse to a
    # re-run. That takes `actions: read`.
    - name: Download the handoffs through the API
      id: again
      if: steps.download.outcome == 'failure'
      continue-on-error: true
      uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
      with:
        pattern: baton-*
        path: ${{ steps.install.outputs.from }}/again
        github-token: ${{ github.token }}

    - name: Run Baton
      id: baton
      shell: bash
      env:
        # BEGIN variables: written by `make generate`
        BATON_INPUT_WORKFLOW: ${{ inputs.workflow }}
        BATON_INPUT_ROLE: ${{ inputs.role }}
        BATON_INPUT_WAKE: ${{ inputs.wake }}
        BATON_INPUT_INPUTS: ${{ inputs.inputs }}
        BATON_INPUT_INPUT: ${{ inputs.input }}
        BATON_INPUT_LAST_VALID: ${{ inputs.last-valid }}
        BATON_INPUT_ENV: ${{ inputs.env }}
        BATON_INPUT_LABELS: ${{ inputs.labels }}
        BATON_INPUT_INSTALL: ${{ inputs.install }}
        BATON_INPUT_TOOLS: ${{ inputs.tools }}
        BATON_INPUT_ONLY: ${{ inputs.only }}
        BATON_INPUT_ASSETS: ${{ inputs.assets }}
        BATON_INPUT_CACHE_DIR: ${{ inputs.cache-dir }}
        BATON_INPUT_RESPOND: ${{ inputs.respond }}
        BATON_INPUT_NOTE: ${{ inputs.note }}
        BATON_INPUT_RUN: ${{ inputs.run }}
        BATON_INPUT_KEY: ${{ inputs.key }}
        BATON_INPUT_SHARD: ${{ inputs.shard }}
        BATON_INPUT_SHARDS: ${{ inputs.shards }}
        BATON_INPUT_SETUP: ${{ inputs.setup }}
        BATON_INPUT_PUSH: ${{ inputs.push }}
        BATON_INPUT_CHECKPOINT: ${{ inputs.checkpoint }}
        BATON_INPUT_COMMENT: ${{ inputs.comment }}
        BATON_INPUT_HANDOFF: ${{ inputs.handoff }}
        BATON_INPUT_PARK: ${{ inputs.park }}
        BATON_INPUT_SCATTER: ${{ inputs.scatter }}
        BATON_INPUT_STRICT: ${{ inputs.strict }}
        BATON_INPUT_BEST_EFFORT: ${{ inputs.best-effort }}
        BATON_INPUT_AUTO_APPROVE: ${{ inputs.auto-approve }}
        BATON_INPUT_MAX_PARALLEL: ${{ inputs.max-parallel }}
        BATON_INPUT_MAX_DURATION: ${{ inputs.max-duration }}
        BATON_INPUT_RETRY_FAILED: ${{ inputs.retry-failed }}
        BATON_INPUT_TAKEOVER: ${{ inputs.takeover }}
        BATON_INPUT_ALLOW_ANY_ACTOR: ${{ inputs.allow-any-actor }}
        BATON_INPUT_DIR: ${{ inputs.dir }}
        BATON_INPUT_VERBOSE: ${{ inputs.verbose }}
        BATON_INPUT_TOKEN: ${{ inputs.token }}
        BATON_INPUT_STATE_KEY: ${{ inputs.state-key }}
        BATON_INPUT_RETENTION_DAYS: ${{ inputs.retention-days }}
        BATON_INPUT_WORKING_DIRECTORY: ${{ inputs.working-directory }}
        # END variables
        BATON_INPUT_STATE: ${{ steps.install.outputs.state }}
        # A download that fails may leave a part of a handoff behind.
        BATON_INPUT_FROM: >-
          ${{ steps.install.outputs.from }}/${{ steps.download.outcome != 'failure' && 'first' ||
          steps.again.outcome != 'failure' && 'again' || 'none' }}
        BATON_INPUT_ARTIFACT: ${{ steps.install.outputs.artifact }}
        # What this version starts. A handoff that claims an older format would get older rules.
        BATON_INPUT_MIN_FORMAT: "2"
        BATON_ENVIRONMENT: ${{ steps.install.outputs.environment }}
        # The runner sets nothing that tells the jobs of a matrix apart. Not every runner gives a
        # composite step these contexts, but all give them to an input's default.
        BATON_JOB_INDEX: ${{ strategy.job-index }}
        BATON_JOB_MATRIX: ${{ inputs.variant }}
        BATON_JOB_DOWNLOAD_FAILED: ${{ steps.again.outcome == 'failure' }}
        BATON_JOB_STEP_STARTED: ${{ steps.install.outputs.started }}
        GITHUB_TOKEN: ${{ env.GITHUB_TOKEN || github.token }}
      # The runner signals only the step's first process, so Baton has to be that process.
      run: exec sh "$BATON_ENVIRONMENT/share/baton/scripts/run-job.sh"

    - name: Upload the handoff
      if: always() && steps.install.outputs.artifact != ''
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: ${{ steps.install.outputs.artifact }}
        path: ${{ steps.install.outputs.state }}
        retention-days: ${{ inputs.retention-days }}
        if-no-files-found: ignore
