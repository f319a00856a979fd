# What docs/reference/options.md adds to the text of `--help`. A command or option needs no entry.
# Links are relative to docs/reference/.

introduction: |
  # Commands and options

  Options follow the command, and `baton COMMAND --help` lists them. [The command line](cli.md) describes
  output, exit statuses and environment variables.

  `RUN` is a run's id, a unique prefix of it, or `last`. The id of a CI run works too: Baton
  [reads the run from origin](ci.md#from-a-laptop), and writes changes back there. `STEP` is a path, such
  as `fix.test` or `'upgrade[3]'`.

  With no command, `baton` checks every workflow and shows its [plan](cli.md#dry-run). It exits with
  status 1 if a file is invalid.

commands:
  init: See [what it writes](cli.md#init).
  add: See [recipes](recipes.md).
  sync: See [generated pipelines](pipelines.md).
  skill: See [skills](skills.md#baton-skill).
  turn: A skill tells the agent to use it. See [turns](skills.md#turns).
  check: It prints every error, stores nothing, and exits with status 1 if a file is invalid.
  test: It exits with status 1 if a case fails or is invalid. See [tests](tests.md).
  pull: It prints and exits like `check`. See [last valid versions](language.md#last-valid-versions).
  ci: A step that needs something which the job does not declare is held for another job. See [`baton ci`](ci.md), and the matching [job inputs](job-inputs.md).
  runs: It lists those on this machine, newest first.
  status: It also shows the command to type next.
  logs: It prints every pass. For a workflow or fan-out, it prints all the steps inside.
  diff: Each pass's changes are a patch that `git apply` accepts.
  apply: It is the only command that changes your branch. See [applying a run](apply.md).
  graph: A run's graph shows each step's state.
  page: The page has the graph, a timeline, tokens, cost, and each pass's outputs, log and diff. It needs no server or network.
  retry: It [reopens the steps](protocol.md#retry-and-cancel), and `baton resume` then runs them.
  start: &protocol See [the driver protocol](protocol.md).
  next: *protocol
  report: *protocol
  conformance: *protocol
  env: "`set` stores a secret for this repository, and reads its value from a hidden prompt or standard input. `list` shows each secret's name and source, but no value."
  clean: See [what it removes](cli.md#clean).
  schema: An editor can use it to check and complete [the keys](workflow-keys.md).
  doctor: See [its checks](cli.md#doctor).

# By the section of the page: a command, or a group of options that several commands share.
options:
  general:
    --dir: The path is relative to the current folder. A run remembers it.
    --json: See [its fields](cli.md#json). On `next` and `report`, this option takes the payload instead.
    --version: Only without a command.
  starting:
    --inputs: The file may have up to 16 MiB.
    --input: It is read by its declared type, and takes precedence over `--inputs`.
    --last-valid: See [last valid versions](language.md#last-valid-versions).
  driving:
    --tools: See [tools](agents.md#tools).
    --only: A match includes the steps inside that step.
    --assets: They are [never committed](workspaces.md#configuration-comes-from-the-base).
    --push: A CI job pushes by default. With `--no-push` it does not push, deliver or write the run ref, and its commits go in the handoff. A local run pushes only what it delivers by default, and with `--no-push` it holds deliveries too.
    --strict: See [requirements](limits.md#requirements).
    --best-effort: See [the sandbox](sandbox.md).
  run:
    --dry-run: See [dry run](cli.md#dry-run).
    --pipeline: See [what it checks](cli.md#through-a-pipeline).
    --watch: &watch It polls at most once a minute after the first few looks, and holds no lock in between.
  resume:
    --from: See [handoffs](handoff.md).
    --watch: *watch
  ci:
    --env: By default, the job provides none.
    --install: See [the versions](agents.md#tools).
    --respond: See [answering a gate](gates.md#answering-a-gate).
    --key: Give each run its own key.
    --shard: &shards See [shards](ci.md#shards).
    --shards: *shards
    --scatter: *shards
    --no-setup: The steps that need it are held.
    --no-checkpoint: The job still reads it, but does not claim the run.
    --no-comment: The job also replies to no comment.
    --handoff: &ending See [how a job ends](ci.md#how-a-job-ends).
    --park: *ending
    --max-duration: See [time limits](ci.md#time-limits-and-signals).
    --retry-failed: See [re-runs](ci.md#re-runs).
    --allow-any-actor: See [who may start a run](gates.md#who-may-start-a-run).
    --min-format: See [trust in a handoff](security.md#trust-in-a-handoff).
  respond:
    --pass: The answer is rejected if the gate is at any other pass.
  env:
    action: What to do.
    KEY: The secret's name, for `set` and `unset`.
  clean:
    --older-than: Branches with no run record are dated by their last commit.
    --dry-run: It also lists what would be kept, and it may fetch.
