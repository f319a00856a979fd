# The text of docs/reference/errors.md. The codes, their order and their groups come from the enums:
# in an enum, a comment after a blank line starts a group. Links are relative to docs/reference/.

introduction: |
  # Errors

  Every error has a code that scripts can rely on, and a message that gives the cause and what to do.
  A rejected command exits with status 2 and prints `baton: CODE: MESSAGE`, or
  `{"error": {"code", "message"}}` with `--json`.

# What stands above each group's table, by the first code of the group.
headings:
  invalid_usage: "## A command was rejected"
  repeated_report: "## An answer, a retry or a report was rejected"
  state_diverged: "## A CI job was rejected, or had to stop"
  command_failed: |
    ## A step or a run stopped

    These are values of a step's `code`. A failed workflow takes the code of its first unsuccessful step,
    and the run exits with status 1. After the fix, `baton retry RUN && baton resume RUN` continues, and
    keeps the steps that succeeded. A run pins its files, so a change to the workflow itself needs a new run.
  not_judged: |
    ## A scorer gave no label

    These are values of `code` in a step's `scores`, as are `timeout`, `budget_exceeded`, `tool_failed` and others
    above. None changes how a step or a run ends. See [scorers](scorers.md#when-there-is-no-label).
  unreadable: |
    ## In a workflow file

    `baton check` reports each with its file, line and field. Some of them also discard the workflow's
    [last valid version](language.md#last-valid-versions).
  unfilled_braces: |
    ### Workflow warnings

    A file with warnings is still valid.
  unknown_input: |
    ## In a pipeline file

    [`baton run --dry-run --pipeline`](cli.md#through-a-pipeline) reports each with its file and line.
  not_followed: "### Pipeline warnings"

Code:
  invalid_usage:
    meaning: A command, an option or a pipeline file is wrong.
    fix: See `baton COMMAND --help`, or the line that the message names.
  invalid_config:
    meaning: There is an error in `config.yaml`, in `env/` or in the machine's config, or such a file is misnamed. Or the state key is empty.
    fix: Correct the line or file that the message names, or set the state key.
  invalid_inputs:
    meaning: An input or a `with` value is missing, undeclared or of the wrong type. Or an input or a file contains a secret.
    fix: Give each declared input with `--input NAME=VALUE`. Pass secrets through `requires.env`.
  invalid_json:
    meaning: The JSON given to `baton next` or `baton report` is malformed.
    fix: Correct the field that the message names.
  workflow_invalid:
    meaning: The workflow, or one of its sub-workflows, has [an error](#in-a-workflow-file).
    fix: Correct it, or pass `--last-valid` to run the last valid version.
  workflow_not_found:
    meaning: No workflow file has that name, or the workflow has no valid version.
    fix: Run `baton check` to list the workflows, or `baton init` to write one.
  run_not_found:
    meaning: The name matches no run, or more than one. In CI, the job received no handoff.
    fix: See `baton runs`, or give more of the id. In CI, make the job depend on the one that starts the run, and give both the same `key` input.
  run_unreadable:
    meaning: The run or handoff is damaged, was written by a newer Baton, or is encrypted with a different state key. It is left unchanged.
    fix: Upgrade Baton, set the right `BATON_STATE_KEY`, or give the job a complete handoff.
  step_not_found:
    meaning: The run has no step with that path.
    fix: Run `baton status RUN` to list the paths. Quote a path that has brackets.
  driver_running:
    meaning: Another Baton process on this machine is driving the run. Or [`baton apply`](apply.md#your-files) found a step running in the checkout.
    fix: Wait for it, or run `baton cancel RUN`.
  nested_workflow:
    meaning: A step tried to change its own run, or to start a run inside 3 others. Or a job started on a `baton/…` branch.
    fix: Run that command outside the step. Exclude `baton/**` from the pipeline's triggers.
  alias_conflict:
    meaning: Two workflows have the `alias` that you gave, so it starts neither.
    fix: Use the workflow's name, and change one of the aliases.
  invoke_denied:
    meaning: "A coding agent tried to start or continue a workflow that says `invoke: deny`."
    fix: Run the command yourself, in a terminal outside the agent's session.
  confirm_needed:
    meaning: "A coding agent tried to start or continue a workflow that says `invoke: ask`."
    fix: The agent asks its user, and then repeats the command with `--confirmed`.
  unattended_denied:
    meaning: "The workflow says `invoke: ask`, and the agent's session has nobody to ask."
    fix: "Start it yourself, or write `invoke: allow`."
  unattended_unsandboxed:
    meaning: "A prompt has `permissions: unattended`, but is not in a strict sandbox."
    fix: "Add `requires: {isolation: sandbox, strict: true}` to it, or to a step or file around it."
  daily_budget_exceeded:
    meaning: The last 24 hours have cost more than the project's [`daily_budget`](records.md#the-daily-budget), so no run was started.
    fix: Wait until the time that the message gives, or raise the limit in `config.yaml`.
  requirement_unmet:
    meaning: A step has `requires.strict`, and this machine cannot enforce its isolation or its network limit. No run was created.
    fix: See `baton doctor`, or start it on a machine that has the sandbox.
  keyring_unavailable:
    meaning: There is no system keyring, or it is locked.
    fix: Unlock it, or provide the secret as an environment variable.
  local_changes:
    meaning: "[`baton apply`](apply.md#your-files) would overwrite an edit of yours, or an untracked or ignored file. Nothing was changed."
    fix: Commit, stash or move those files, and apply again.
  git_failed:
    meaning: A git command failed or [is certain to fail](workspaces.md#checks-before-the-first-step), or origin could not be reached. The message includes git's own error.
    fix: Fix that error, and repeat the command. `baton doctor` tests whether a push works.
  system_error:
    meaning: A file could not be written, or a program could not be started.
    fix: Free some disk space or install the program, then run `baton resume RUN`.
  internal_error:
    meaning: Baton has a bug. The results that steps had already reported are stored.
    fix: Report it, and attach the log that the message names. In CI, `--verbose` prints that log.

  repeated_report:
    meaning: This attempt has already been reported.
    fix: None is needed. The first report counts, so it is safe to resend one after a lost response.
  lease_cancelled:
    meaning: The lease was revoked by an end, a `break`, a cancellation, a retry, a deadline or a budget.
    fix: Stop the step, and report `released`. No other outcome is accepted.
  stale_revision:
    meaning: The report's `revision` differs from the lease's.
    fix: Send the lease's `revision`.
  wrong_attempt:
    meaning: The run never issued that attempt.
    fix: Send the lease's `attempt`.
  wrong_driver:
    meaning: The lease belongs to another driver.
    fix: Send the same `kind`, `machine` and `workspace` that you sent to `baton next`.
  invalid_report:
    meaning: The report does not match its lease. For example, `changes` is missing, is not allowed or names another branch or base, or `tokens` or `usage` is negative.
    fix: Correct [the field](protocol.md#report) that the message names.
  repeated_response:
    meaning: The gate already has a different answer. Repeating the same answer is not an error.
    fix: Run `baton retry RUN STEP` to ask again.
  invalid_response:
    meaning: The step is not a gate, is not waiting, is at another pass, or does not have that choice. Or a [comment](gates.md#comments) is misspelled or ambiguous.
    fix: Run `baton status RUN`, which shows the command that answers each waiting gate.
  agent_in_path:
    meaning: A required approval was answered from a coding agent's session.
    fix: Answer it yourself, in a terminal outside the agent's session.
  invalid_state:
    meaning: There is nothing to retry, cancel or clean in the run's current state. Or a shard job ran with no scatter job before it.
    fix: See `baton status RUN`. Cancel a run before you clean it. Run a job with `scatter` before the shards.

  state_diverged:
    meaning: Two jobs continued the same run separately, and their histories conflict.
    fix: Run the job with `takeover`, and give it only the handoff that you want to keep. Order the jobs with `needs`.
  handoff_untrusted:
    meaning: The handoff's workflow, branches or answers to required gates do not match what this job can verify. No step ran.
    fix: Check out the revision that the run started from. Answer a required gate in a job that may push, or give this job the same `respond`. If neither applies, the handoff was edited.
  run_claimed:
    meaning: Another job is still driving the run.
    fix: Wait for that job, cancel it, or set `takeover`.
  claim_lost:
    meaning: Another job took the run over, the run was cancelled, or origin was unreachable for too long. This job pushes nothing more.
    fix: Check the run with `baton status RUN`, and run the job again if necessary.
  actor_refused:
    meaning: Whoever answered a gate or started the run is not a person with write access. Or Baton cannot tell which environment's reviewer answered.
    fix: Have a person with write access do it, or [name the environment](gates.md#who-answered). To let anyone start a run, set `allow-any-actor`.
  platform_failed:
    meaning: GitHub or GitLab rejected an API call, the handoffs [could not be downloaded](github.md#re-runs), or the job's context is incomplete.
    fix: Provide the permission or token that the message names, and run the job again.

  command_failed:
    meaning: The command exited with a non-zero status.
    fix: Read `baton logs RUN STEP`.
  invalid_output:
    meaning: The step's outputs are not JSON, are too large, or do not match its `output` type.
    fix: Write them to `$BATON_OUTPUT`, or correct the type.
  invalid_template:
    meaning: A path in `writes` is empty once it is filled in, or leaves the checkout.
    fix: Correct the input, and start a new run.
  invalid_items:
    meaning: The value of `for_each` is not a list or is too long, or an item's `id` or `after` is wrong.
    fix: Correct the step that produces the list.
  item_cycle:
    meaning: Items of a fan-out wait for each other.
    fix: Remove an id from one item's `after`.
  loop_exhausted:
    meaning: The loop had not finished after `max_iterations`.
    fix: Retry, which resets the count, or raise the limit.
  failed_end:
    meaning: A step reached an end that `ends` marks as `failed`.
    fix: None is needed, as the workflow chose this result. Start a new run.
  cancelled:
    meaning: Someone cancelled the step or run, or an end or a budget stopped it.
    fix: Retry, if it should continue.
  interrupted:
    meaning: A `once` step was running when its driver stopped, or [may have run in a job whose record is lost](ci.md#steps-that-must-not-repeat).
    fix: Check whether the step took effect. Only `baton retry RUN STEP` runs it again.
  timeout:
    meaning: The step's own `timeout`, or an enclosing one, expired.
    fix: Retry, which resets the clock, or raise the timeout.
  budget_exceeded:
    meaning: More tokens or dollars were used than a `budget` allows.
    fix: Retry, which may spend the whole budget again. Or raise the budget and start a new run, since a run keeps its workflow.
  budget_unmeasured:
    meaning: The step is under a budget, but its tool reported no token count. Or the budget is in dollars, and a model has no [known price](cost.md#prices).
    fix: Add the model to `prices` and start a new run, make the tool report `tokens` or `usage`, or remove the budget.
  max_turns:
    meaning: The agent used all its turns.
    fix: Raise `max_turns`, or narrow the prompt.
  tool_failed:
    meaning: The agent reported an error, crashed or gave no answer. The message includes what it said.
    fix: Check the agent's API key or login with `baton doctor`. A custom tool must write `$BATON_RESULT`.
  model_unavailable:
    meaning: The step's `model` is an [alias](models.md#aliases) with no model for its tool, or a [template](models.md#a-template-as-the-model) gave a name that cannot be used.
    fix: Add the tool to the alias, or correct the value, and start a new run.
  mcp_failed:
    meaning: One of the prompt's [MCP servers](mcp.md) did not start or did not answer. The message names it and quotes what it printed.
    fix: Correct the server's command, URL or key, and see the step's log.
  quota:
    meaning: The agent met a usage limit or an outage, which lasted or would last more than 24 hours.
    fix: Raise the limit with your model's provider or let it pass, and retry. Give the step a [`fallback`](agents.md#usage-limits-and-outages) with another provider.
  env_conflict:
    meaning: The step's `env` sets a variable that the driver provides as a secret.
    fix: Rename the variable, and list the secret in `requires.env`.
  env_too_large:
    meaning: A value is too large for the operating system to pass to a process, or contains a NUL character.
    fix: Pass it as a file, through `artifacts`.
  missing_env:
    meaning: A required secret is unset or empty, or a command uses a variable that is [withheld](secrets.md#what-a-step-does-not-get) from it.
    fix: Set the variable, run `baton env set KEY`, or list it under `requires.env`.
  masked_output:
    meaning: The step's `env` reads an output that contained a secret, so the step would get the mask instead of the value.
    fix: Keep the secret out of the output, and require or fetch it in this step.
  missing_artifact:
    meaning: A glob in `artifacts` matched nothing, or a lost file could not be [built again](handoff.md#lost-built-files).
    fix: Correct the glob. For a lost file, give a job the handoff that has it, or retry the step that built it.
  setup_failed:
    meaning: The setup command exited with a non-zero status.
    fix: Read `baton logs RUN STEP`.
  setup_dirty:
    meaning: Setup changed files that would be committed.
    fix: Add them to `.gitignore`, or make the change in a step. Then start a new run.
  setup_secret:
    meaning: Setup left one of its [known secrets](secrets.md#masking) where a step could read it. That is any file, ignored by git or not, or [the sandbox's home](sandbox.md#the-home-folder).
    fix: Pass the secret through the environment, or delete the file before setup ends.
  sandbox_failed:
    meaning: The step's isolation could not be set up.
    fix: Run `baton doctor`.
  read_only_dirty:
    meaning: A step that may not edit files changed some.
    fix: "Give it `workspace: new` or `continue`, list the paths in a command's `writes`, or add the files to `.gitignore`. If the edit was your own, retry."
  workspace_base:
    meaning: (1) The step's worktree has nothing to start from. (2) The step left its branch, or rewrote its history. (3) You have that branch checked out. (4) The step requires a secret, and received an earlier item's work without setting `workspace`.
    fix: (1) Put a `continue` step inside a `new` one. (2) Let the step only add commits. (3) Switch your checkout to another branch. (4) Set `workspace`.
  merge_conflict:
    meaning: The branches of the step's dependencies conflict, or an agent left a conflict unresolved. Or an edit to [the base's configuration or an asset](workspaces.md#configuration-comes-from-the-base) conflicts with the branch's version. Or [`baton apply`](apply.md#your-files) met a conflict.
    fix: "Let a prompt with `workspace: new` merge the branches, or make one dependency need the other. Edit a configuration file or asset in one step only."
  secret_in_commit:
    meaning: The step's changes, or a file that it built, contain a secret, so they were left off the branch.
    fix: Keep the secret out of the file, or add the file to `.gitignore`.
  commit_failed:
    meaning: Git could not create or sign the commit. If the step had run, its work is saved.
    fix: Fix the cause and retry. The retry then only commits.
  protected_path:
    meaning: The step's branch changes CI files, hooks, Baton's folder or other [protected paths](delivery.md#protected-paths).
    fix: Deliver it by hand, or list the paths under `unprotected` in `config.yaml` and start a new run. For `baton apply`, read the change and add `--allow-protected`.
  delivery_failed:
    meaning: The push or the pull request was rejected, the work conflicts with a person's commits, or it is based on commits that you have not pushed.
    fix: Do what the message says. A retry repeats only the delivery.
  read_failed:
    meaning: The forge refused a `read`, or the issue or pull request does not exist.
    fix: Give the token the permission that the message names, or correct the number.
  post_failed:
    meaning: The forge refused a `post`, or its thread is gone. The step's text is kept in the run.
    fix: Do what the message says, then retry. Nothing is posted twice.
  post_refused:
    meaning: A `post` broke one of [its guards](posting.md#guards), or a value has the wrong shape.
    fix: Correct the step or its prompt, or raise `max_posts`, and start a new run.
  fork_code:
    meaning: The step would run or change a fork's code, or give it a secret.
    fix: Skip the step with `if` on `event.pr.fork`, or push the fork's commits to a branch of this repository.
  not_judged:
    meaning: No driver has judged the pass. The judge's tool was not installed, time was up, or the run was cancelled.
    fix: Do what the score's `reason` says, and run `baton resume RUN`.
  no_sandbox:
    meaning: This machine cannot confine the judge or the check, so neither was started.
    fix: "See `baton doctor`, and run `baton resume RUN` where there is a sandbox. Or give the scorer `isolation: worktree`."
  check_not_run:
    meaning: The scorer's `check` could not start, was killed, or needs a secret.
    fix: See its output in `baton logs RUN STEP`, and correct the scorer.
  unfinished:
    meaning: The judge was started, and has not answered. If no driver is at work, its driver was killed.
    fix: None. It is not started again, since it may have been paid for.

DiagnosticCode:
  unreadable:
    meaning: The file cannot be read, or is not UTF-8.
    fix: Save it as UTF-8, and make it readable.
  symlink:
    meaning: The file or its folder is a symlink.
    fix: Replace the link with the real file or folder.
  duplicate_file:
    meaning: Two of `NAME.yaml`, `NAME.yml` and `NAME/WORKFLOW.yaml` exist.
    fix: Remove one.
  misplaced_file:
    meaning: A file looks meant for Baton, but is not [where Baton reads it](language.md#files).
    fix: Move it to the path in the message.
  workflow_folder_invalid:
    meaning: A [workflow's folder](folders.md#what-a-run-pins) has a file that is not UTF-8 text, or a symlink, or more than 1 MiB or 1,000 files.
    fix: Keep only scripts, prompts and small data files in it.
  workflow_namespace_conflict:
    meaning: A workflow in a [namespace](folders.md#where-workflows-go) has the name of one elsewhere, so neither can run.
    fix: Rename one of them.
  limit:
    meaning: The workflow exceeds a [size limit](language.md#size-limits).
    fix: Split it up.
  yaml_syntax:
    meaning: The file is not valid YAML.
    fix: "Indent with spaces. Quote text that contains `: `, or starts with `!` or `{{`."
  duplicate_key:
    meaning: A key appears twice in one map.
    fix: Remove one.
  unknown_key:
    meaning: There is no such [key](workflow-keys.md) at that position.
    fix: Correct its spelling. Put shared YAML under a top-level key that starts with `x-`.
  unsupported:
    meaning: It is a part of teamai's format that [Baton leaves out](teamai.md#what-baton-refuses).
    fix: Use what the message suggests.
  missing_key:
    meaning: A required key is missing.
    fix: Add it.
  invalid_value:
    meaning: A value has the wrong type or form.
    fix: Use the form that the message gives.
  misplaced_key:
    meaning: The key is not allowed on this kind of step.
    fix: Remove it, or move it into a sub-workflow.
  name_mismatch:
    meaning: The workflow's `name` differs from the file's name.
    fix: Make them the same.
  duplicate_id:
    meaning: Two steps have the same `id`.
    fix: Rename one.
  invalid_action:
    meaning: A step has no action, or more than one.
    fix: Give it exactly one of `command`, `prompt`, `prompt_file` and `workflow`.
  invalid_prompt_file:
    meaning: The prompt file is missing, empty, a link, or outside `prompts/`.
    fix: Put the text in a regular file under `prompts/`.
  missing_needs:
    meaning: A step other than the first has no `needs`.
    fix: "List its dependencies, or write `needs: []`."
  invalid_need:
    meaning: An entry of `needs` names an unknown step, or one that only ends the workflow.
    fix: Name another step of this workflow.
  cycle:
    meaning: Steps depend on each other.
    fix: Remove a dependency. To go back to an earlier step, use `loop`.
  invalid_end:
    meaning: An end is not declared, or no step reaches it.
    fix: Make `ends` agree with the steps' `end` keys.
  invalid_loop:
    meaning: A loop's range is invalid, or overlaps another loop's.
    fix: Set `back_to` to a step that this one depends on. To nest loops, use a sub-workflow.
  invalid_expression:
    meaning: An expression cannot be parsed.
    fix: See [the syntax](language.md#expressions). Strings go in single quotes.
  invalid_template:
    meaning: A `{{ … }}` is invalid or stands where templates are not supported, or some text [only looks like a template](language.md#templates).
    fix: Correct it, or write `\{{` for literal braces. Pass values to a command through `env`.
  invalid_read:
    meaning: An expression reads a value that is not declared, or that is not available to this step.
    fix: Declare the input or output, or add the step that it reads to `needs`.
  type_mismatch:
    meaning: An operator does not suit a declared type, or a string is compared with a value that can never equal it.
    fix: Correct the comparison or the type.
  always_false:
    meaning: An `if` can never be true.
    fix: Correct it, or remove the step.
  invalid_session:
    meaning: The step that `session.from` names has no session that this step can resume.
    fix: Name a prompt that this step depends on, and that is not a fan-out.
  invalid_delivery:
    meaning: A step has `deliver`, but no branch of its own.
    fix: "Move `deliver` to the step that has `workspace: new`."
  missing_workspace:
    meaning: A step follows another step's work, and [no default workspace is safe](workspaces.md#choosing-a-workspace) for it.
    fix: "Set `workspace: read-only` to see that work, or `checkout` to run without it."
  bad_workspace:
    meaning: "A step that may not write runs a file that has `workspace: new`. Or `writes` is on a step in a worktree."
    fix: Remove the step's `workspace`, or set the one that the message names.
  strict_conflict:
    meaning: A step in a strict sandbox requires a forge token, or another credential that such a sandbox never has.
    fix: Move that step out of the strict sandbox.
  missing_scorer:
    meaning: A step's `scorers` names one that has no file.
    fix: Correct the name, or add `scorers/NAME.md`.
  missing_agent:
    meaning: A step's `agent` names neither an agent file nor a tool, or an entry of `tools` misspells one.
    fix: Correct the name, add `agents/NAME.md`, or list the name under `tools`.
  missing_server:
    meaning: A name under `mcp` is in neither `config.yaml` nor `.mcp.json`.
    fix: Correct the name, or [define the server](mcp.md).
  missing_child:
    meaning: A step runs a workflow file that is missing or invalid.
    fix: Add or correct that file.
  recursion:
    meaning: A workflow runs itself.
    fix: Use a `loop`.
  with_mismatch:
    meaning: A step's `with` does not match the sub-workflow's `inputs`, or the sub-workflow reads its caller's `item`.
    fix: Give every declared input, and no others. Pass the item as an input.
  undeclared_by_child:
    meaning: An expression reads an output or end that the sub-workflow does not declare.
    fix: Declare it in the sub-workflow.
  unsafe_target:
    meaning: A post's `to` comes from a prompt's outputs or, in a workflow with `on`, from a command's. Or, with `on`, a delivery's label, `branch` or `key` starts with such a value.
    fix: Take `to` from `event`, an input or a `read` step. Start the others with text of your own.
  unsafe_trigger:
    meaning: "A workflow with `from: anyone` has no budget, delivers, or requires a secret."
    fix: Add a `budget` and remove the rest, or list the accounts that may start it.

  unfilled_braces:
    meaning: A template other than a prompt has `${{ … }}`, or `{{ item }}` outside a fan-out. It stays as literal text.
    fix: Use an input or a `for_each`, or write `\{{`.
  no_effect:
    meaning: A gate with no action has `allow_failure` or `timeout`, which do nothing there. Or an alias lists several models for one tool.
    fix: Use `continue_on_failure`, or remove the key.
  cannot_edit:
    meaning: A prompt can neither edit files nor return outputs. It has no `workspace` or `output`, and no other file runs this one in a writable worktree.
    fix: "Set `workspace: new`, or `read-only` if it only reads."
  left_off:
    meaning: The project configures something for its agents that a step [runs without](agent-files.md#what-is-left-off).
    fix: The message says how to turn it on.
  unchecked_wait:
    meaning: A step needs a [`wait`](waiting.md) that has `for`, but has no `if` and does not read it. It also runs after a merge, a close or `up_to`.
    fix: "Test the wait's `reason` in an `if`, or write `if: true`."
  unchecked_limit:
    meaning: A prompt with `output` and [`on_limit`](limits.md#ending-a-turn-at-a-limit) has null outputs at a limit. They are read, but its `limit` is not.
    fix: Test `steps.ID.limit` where the outputs are used.
  missing_model:
    meaning: A step or a fallback names a tool, and an [alias](models.md#aliases) that has no model for it. The step would fail, and the fallback be passed over. Or a `model` looks like a mistyped alias.
    fix: Add the tool to the alias, or correct the name.
  unknown_price:
    meaning: A step under a `budget` in dollars names a model with [no known price](cost.md#an-unknown-price), so it would fail.
    fix: Add the model to `prices`, or give the budget in `tokens`.
  unknown_tool:
    meaning: A `tool` is neither built in nor custom, so Baton's own drivers hold the step, or pass the fallback over.
    fix: Add it under `custom_tools`, unless a [driver of your own](protocol.md) has it.
  alias_conflict:
    meaning: Another workflow has the same `alias`, or has it as its name. The alias does not start this workflow.
    fix: Choose another alias.

Finding:
  unknown_input:
    meaning: The Action or the GitLab template has no such [input](job-inputs.md).
    fix: Correct its spelling.
  unknown_job:
    meaning: A job's `needs` names a job that does not exist.
    fix: Correct the name.
  invalid_input:
    meaning: A job input has an invalid value, or the inputs given to the workflow do not match those that it declares.
    fix: Use the form that the message gives.
  not_started:
    meaning: No job starts this workflow.
    fix: Give one job the input `workflow`.
  no_run:
    meaning: A job has no run to resume, or would find another workflow's run.
    fix: Make it depend on the job that starts the run, with the same `key` input. Give each run its own `key`.
  key_not_passed:
    meaning: A GitHub job lists a secret in the input `env`, but never sets that variable. This is only a warning if an earlier action might set it.
    fix: Pass the secret in the `env` of the Action's step.
  no_job:
    meaning: No job provides a secret, label, tool, setup or push that a step needs, or the job that does ends before the step is ready.
    fix: Add it to the job that the message names, or add a job at the end.
  unfinished_job:
    meaning: A job would stop while the run is unfinished, and so would fail.
    fix: Set `handoff` if a later job continues the run, or `park` if the run only waits for a person.
  order_refused:
    meaning: The input `respond` does not name a waiting gate and one of its choices, or the answer [would not count](gates.md#who-answered) in that job. Or a shard job has no scatter job before it.
    fix: Correct the input, or the job's `needs`, `environment` or `when`.
  unconfirmed_answer:
    meaning: A job that does not push answers a required gate, so the next job would reject its handoff.
    fix: Give the next job the same `respond`.

  not_followed:
    meaning: An include, a reusable workflow or a script may contain jobs that the plan leaves out, or set the order of stages.
    fix: If that file uses the Action or the template, add it with another `--pipeline`.
  not_expanded:
    meaning: A GitLab input contains a `$VARIABLE` that will not be expanded.
    fix: Set `expand-variables`.
  no_agent_key:
    meaning: A GitHub job runs an agent, but sets none of that agent's credentials.
    fix: Pass the API key in the `env` of the Action's step.
  no_permission:
    meaning: A GitHub job's `permissions` do not let it push, open a pull request, do a `read` or `post` step, or find out who answered a gate.
    fix: "Add the permission, or set `push: false` and let a later job push."
  never_pushed:
    meaning: The run creates branches, but its last job does not push.
    fix: "Remove `push: false` from that job."
  agent_can_write:
    meaning: A job with write access runs an agent, or would run the steps that the agent's job left unfinished. On GitLab, this is also reported if the write token is not scoped to an environment of its own.
    fix: "[Split the work](security.md#a-safe-pipeline) between a read-only job and a job with `only`."
  stored_credentials:
    meaning: The checkout in an agent's job leaves its token stored.
    fix: "Set `persist-credentials: false`, and give Baton the input `token`."
  start_not_checked:
    meaning: A job with write access or a secret would accept any run from the agent's job.
    fix: Give it the same `workflow`, `inputs` and `input` as the first job.
  no_sandbox:
    meaning: On GitLab, an agent or code that it wrote runs outside the sandbox, before a job with write access or a secret.
    fix: "Require `isolation: sandbox`."
