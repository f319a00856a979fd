# The text of docs/reference/workflow-keys.md. The keys, their types and which are required come from
# the JSON Schema. Each key has a `meaning`, and may have a `default`. Links are relative to
# docs/reference/.

introduction: |
  # Workflow keys

  Every key of a workflow file. [The language reference](language.md) explains how they work together,
  and `baton schema` prints them as a JSON Schema for an editor.

  `a.b` is the key `b` in the map under `a`. If it is marked as required, it is required only when that
  map is present. Where a string is expected, a number or boolean is taken exactly as you typed it.

headings:
  file: "## In a workflow file"
  step: |
    ## In a step

    A step has one action: `command`, `prompt`, `prompt_file`, `answer`, `answer_file`, `workflow`, `read`, `post` or `wait`. A step with
    `end` or `approve` may have no action, and a step with `choose` must have none.

# The rows of the page are in this order.
file:
  schemaVersion:
    meaning: The version of the file format.
  name:
    meaning: The file's name without its extension, or the name of [its folder](folders.md).
  description:
    meaning: What the workflow does.
  steps:
    meaning: The workflow's [steps](#in-a-step).
  finally:
    meaning: "[Commands that run last](language.md#finally), however the steps ended. They take `id`, `needs`, `if`, `command`, `env`, `output`, `timeout` and `requires`."
  workspace:
    meaning: "With `new`, the steps [share one worktree](language.md#one-worktree-for-a-file)."
  "on":
    meaning: "[The events that start it](triggers.md). `baton sync` writes its pipeline."
    default: "Only your own pipelines and `baton run` start it"
  on.comment:
    meaning: "The word after `/baton` in a comment. `\"*\"` takes any text that names no command or other workflow."
  on.label:
    meaning: "A label that is added to an issue or pull request."
  on.issue:
    meaning: "An issue is opened."
  on.pull_request:
    meaning: "A pull request is opened or leaves draft, or gets new commits."
  on.checks_failed:
    meaning: "The names of pipelines whose failure starts it, or `\"*\"`."
  on.push:
    meaning: "Branches, or globs of them."
  on.schedule:
    meaning: "Cron lines, in UTC."
  on.from:
    meaning: "Accounts or bots that may start it, besides writers. `anyone` needs a `budget`, and rules out deliveries and secrets."
    default: "Only writers"
  max_posts:
    meaning: "The most new comments, reviews and issues that a run [posts](posting.md)."
    default: "25"
  inputs:
    meaning: A [type](language.md#types) for each input's name. A run needs all of them that have no default, and accepts no others.
  outputs:
    meaning: A plain reference for each output's name, such as `steps.build.outputs.version`. They are read when the workflow finishes, even if it failed.
  ends:
    meaning: The workflow's outcome for each named [end](language.md#ends).
  loop:
    meaning: Repeats all the steps [in rounds](language.md#loops).
  loop.max_iterations:
    meaning: The most rounds. A loop that runs out of them fails with `loop_exhausted`.
  loop.while:
    meaning: An [expression](language.md#expressions). The loop ends after a round if it is false.
  timeout:
    meaning: A [time limit](limits.md#time) on the whole workflow, such as `90s` or `1h30m`.
    default: No limit
  budget:
    meaning: A [limit in tokens or dollars](limits.md#budgets) on the whole workflow.
    default: No limit
  budget.tokens: &tokens
    meaning: The most input and output tokens, in total.
    default: No limit
  budget.usd: &usd
    meaning: The highest [estimated cost](cost.md) in US dollars, such as `5` or `0.50`.
    default: No limit
  setup:
    meaning: "[Prepares each worktree](limits.md#setup) before its first step."
    default: The calling workflow's, if any
  setup.command:
    meaning: A shell script, such as `npm ci`.
  setup.requires:
    meaning: What setup needs from a driver.
  setup.requires.env:
    meaning: The secrets that setup gets. A step gets them only if it also requires them.
  setup.watch:
    meaning: "[Globs](language.md#globs). Setup runs again when a tracked file that matches one changes."
  setup.cache:
    meaning: "[Folders that setup keeps](caches.md) from one worktree to the next, such as `~/.cache/pip`."
  defaults:
    meaning: Settings for every step.
  defaults.inputs:
    meaning: "A value for each input that a start or a `with` may [leave out](language.md#types)."
  defaults.model:
    meaning: The model for prompts, unless the step or its agent's file sets one. It takes no template.
  defaults.model.name:
    meaning: As in a step.
  defaults.model.effort:
    meaning: As in a step.
  defaults.fallback:
    meaning: The default for a prompt's `fallback`.
  defaults.mcp:
    meaning: The default for a prompt's `mcp`.
  defaults.requires:
    meaning: Requirements that every step [inherits](limits.md#requirements).
  defaults.requires.env:
    meaning: Added to each step's `requires.env`.
  defaults.requires.labels:
    meaning: Added to each step's `requires.labels`.
  defaults.requires.network:
    meaning: The default for a step's `requires.network`.
  defaults.requires.isolation:
    meaning: The default for a step's `requires.isolation`.
  defaults.requires.strict:
    meaning: As in a step.
  defaults.requires.host:
    meaning: As in a step.
  defaults.scorers:
    meaning: "Only `{batch: false}`, which is how Baton always judges. [Scorers](scorers.md) are named on steps."
  invoke:
    meaning: "Whether a coding agent may start it from its session: `allow`, `ask` or `deny`. With `allow` or `ask`, `baton skill` writes a skill for it."
    default: It starts from anywhere, and has no skill
  alias:
    meaning: A second name that starts it on the command line.
  x-…:
    meaning: Any key that starts with `x-` is ignored. Use it for YAML anchors that steps share.

step:
  id:
    meaning: The step's name, unique within its workflow. It may have letters in any script, digits, `_` and `-`.
  needs:
    meaning: The ids of the steps that it [depends on](language.md#when-a-step-runs). Only the first step may leave it out. With `[]`, the step starts at once.
  if:
    meaning: An [expression](language.md#expressions). The step is skipped if it is false.
  command:
    meaning: A [shell script](language.md#commands).
  prompt:
    meaning: What a coding agent is asked to do. It is a [template](language.md#templates).
  prompt_file:
    meaning: A prompt that is read from a file under `prompts/`. `review.md` and `prompts/review.md` name the same file. A [workflow in a folder](folders.md) reads from that folder instead.
  answer:
    meaning: "[One question to a model](language.md#answers), which changes nothing. It is a template, and needs an `output`."
  answer_file:
    meaning: A question that is read from a file, as for `prompt_file`.
  workflow:
    meaning: A [sub-workflow](language.md#sub-workflows). Give a workflow file's name, or an inline workflow as a map.
  workflow.steps:
    meaning: The inline workflow's steps.
  workflow.outputs: &inline
    meaning: As [in a workflow file](#in-a-workflow-file).
  workflow.ends: *inline
  workflow.loop: *inline
  workflow.loop.max_iterations: *inline
  workflow.loop.while: *inline
  workflow.timeout: *inline
  workflow.budget: *inline
  workflow.budget.tokens: *inline
  workflow.budget.usd: *inline
  env:
    meaning: A command's environment variables. The values are templates.
  with:
    meaning: The inputs of the workflow file that the step runs, or values that its prompt reads as `with.NAME`.
  output:
    meaning: The [type](language.md#types) that the outputs of a command or prompt must have.
  artifacts:
    meaning: "[Globs](language.md#globs) of files that a command or prompt builds. Steps that depend on it find them under `$BATON_ARTIFACTS/ID/`, in any job, and lost files are [built again](handoff.md#lost-built-files). A step that may write does not commit those that git does not track. A read-only step needs them in `.gitignore`. A glob with no match fails the step with `missing_artifact`."
  end:
    meaning: The [end](language.md#ends) with which the workflow finishes when this step succeeds.
  break:
    meaning: An expression. If it is true when this step succeeds, the workflow [finishes successfully](language.md#ends).
  for_each:
    meaning: Runs the step [once for each item](language.md#fan-out) of a list. A string is short for `for_each.items`.
  for_each.items:
    meaning: An expression that gives the list.
  for_each.max_parallel:
    meaning: 'The most items that run at once: a number, or one number input, as in `"{{ inputs.workers }}"`.'
    default: Only the driver's limit
  loop:
    meaning: "[Goes back to an earlier step](language.md#loops) each time this step succeeds."
  loop.back_to:
    meaning: The id of the first step to repeat. It is this step, or one that this step depends on.
  loop.max_iterations:
    meaning: The most times that this step runs. A loop that needs more fails with `loop_exhausted`.
  loop.while:
    meaning: An expression. The loop ends if it is false.
  approve:
    meaning: "[Asks a person](language.md#gates) for `yes` or `no` before the step runs. A string is short for `approve.message`."
  approve.message: &question
    meaning: The question. It is a template.
  approve.required:
    meaning: With `true`, `--auto-approve` does not pass this gate.
    default: "`false`"
  choose:
    meaning: "[Asks a person](language.md#gates) to pick an option. Later steps read it as `steps.ID.choice`."
  choose.message: *question
  choose.options:
    meaning: The possible answers.
  choose.default:
    meaning: The option that `--auto-approve` takes.
  allow_failure:
    meaning: With `true`, a failure or timeout neither skips the steps that depend on this one nor fails the workflow. Expressions can still read it.
    default: "`false`"
  continue_on_failure:
    meaning: With `true`, the step's failure, timeout, cancellation or [refusal](language.md#refusals) does not affect its workflow's outcome. Steps that depend on it are still skipped, unless their `if` reads it. Allowed on a step with an action or a gate.
    default: "`false`"
  once:
    meaning: With `true`, a command or prompt that is interrupted fails with `interrupted`, and only a `baton retry` that names it runs it again. A command with its own `approve` is always `once`.
    default: "`false`"
  workspace:
    meaning: "[Where the step runs, and whether it may edit files](workspaces.md#choosing-a-workspace)."
    default: From the enclosing step, or else `read-only`
  writes:
    meaning: "For a command. [Paths in the checkout that it may change](language.md#writing-to-the-checkout). They may read inputs."
  commit:
    meaning: "For a command or prompt that writes. A template for its [commit message](workspaces.md#commit-messages), which may read the step's own outputs."
    default: "One that names the step"
  deliver:
    meaning: "[Publishes the commits](delivery.md) of a step that writes a branch, as a pull request or by a push. A map describes a pull request, and its strings are templates."
  deliver.title:
    meaning: The pull request's title.
    default: "The subject of the first `commit`, the title of the event's issue, or `WORKFLOW: STEP`"
  deliver.body:
    meaning: Its description, in Markdown. Baton folds each step's commit range, tokens and cost below it.
    default: The agent's answer
  deliver.draft:
    meaning: With `true`, it is opened as a draft.
    default: "`false`"
  deliver.labels:
    meaning: Labels to add to it.
  deliver.key:
    meaning: An identifier. If an open pull request was created with the same one, Baton [updates that pull request](delivery.md#updating-by-key).
  deliver.branch:
    meaning: "The [name of its branch](delivery.md#naming-the-branch)."
    default: "The step's own `baton/\u2026` branch"
  deliver.push_to_pr:
    meaning: "With `true`, a run on a pull request of this repository [pushes to its branch](delivery.md#adding-to-the-events-pull-request) instead."
    default: "`false`"
  deliver.reviewers:
    meaning: "Accounts to [ask for a review](delivery.md#reviewers)."
  read:
    meaning: "[Reads from the forge](events.md). It takes one of these keys, and its strings are templates."
  read.thread:
    meaning: "The number of an issue or pull request. The outputs are `{thread, pr}`."
  read.issues:
    meaning: "Lists issues. The outputs are `{items}`."
  read.issues.state:
    meaning: "`open`, `closed`, `all` or, for pull requests, `merged`."
    default: "`open`"
  read.issues.labels:
    meaning: "Only those that have all of these labels."
  read.issues.since:
    meaning: "Only those updated since then: a duration such as `7d`, or a date."
  read.issues.search:
    meaning: "Only those that match these words."
  read.issues.limit:
    meaning: "The most items to return."
  read.pulls:
    meaning: "Lists pull requests, in the same way."
  read.pulls.state:
    meaning: "`open`, `closed`, `all` or, for pull requests, `merged`."
    default: "`open`"
  read.pulls.labels:
    meaning: "Only those that have all of these labels."
  read.pulls.since:
    meaning: "Only those updated since then: a duration such as `7d`, or a date."
  read.pulls.search:
    meaning: "Only those that match these words."
  read.pulls.limit:
    meaning: "The most items to return."
  post:
    meaning: "[Writes to the forge](posting.md). It may have several keys, and its strings are templates. The outputs are `{url, number}`."
  post.comment:
    meaning: "A comment."
  post.comment.body:
    meaning: "Its Markdown."
  post.comment.update:
    meaning: "With `true`, it edits this step's earlier comment on the thread."
    default: "`false`"
  post.review:
    meaning: "A review of the pull request. It never approves."
  post.review.body:
    meaning: "Its Markdown."
  post.review.comments:
    meaning: "Findings, each `{path, line, body, end_line?, suggestion?}`, or a template that gives the list."
  post.review.request_changes:
    meaning: "Whether it blocks the pull request."
    default: "`false`"
  post.replies:
    meaning: "Replies in review threads, each `{thread, body, resolve?}`, or a template that gives the list."
  post.labels:
    meaning: "Changes labels. None is ever created."
  post.labels.add:
    meaning: "Labels to add."
  post.labels.remove:
    meaning: "Labels to remove."
  post.labels.allow:
    meaning: "The labels or globs that a template may give. It is required with a template, and takes none itself."
  post.issue:
    meaning: "Opens an issue."
  post.issue.title:
    meaning: "Its title."
  post.issue.body:
    meaning: "Its Markdown."
  post.issue.labels:
    meaning: "Its labels. They take no template."
  post.issue.key:
    meaning: "An identifier. An open issue of Baton's with the same one is updated."
  post.close:
    meaning: "Closes the thread, for this reason. It takes no template."
  post.to:
    meaning: "The number of the issue or pull request to post to. It cannot come from a prompt."
    default: "The event's thread"
  wait:
    meaning: "[Parks the run](waiting.md) until something happens on its pull request or issue. The outputs are `{reason, number, failures, threads, comments}`."
  wait.for:
    meaning: "What ends the wait, besides a merge or a close."
    default: "Nothing: a plain pause"
  wait.up_to:
    meaning: "The longest time to wait, at most `365d`."
    default: "`30d`"
  agent:
    meaning: For a prompt. Selects an [agent file](agent-files.md), and [the tool](agents.md#tools).
  tool:
    meaning: For a prompt. The [tool](models.md#the-tool) that runs it, whatever `agent`, `tools` and `--tools` say.
  model:
    meaning: For a prompt. The [model](models.md#the-model), as a name, an alias, a template or a map.
    default: The one in the agent's file, or else `defaults.model`, or else the tool's choice
  model.name:
    meaning: The model's own name, which is never looked up as an alias.
  model.effort:
    meaning: How hard it thinks, in [its tool's words](models.md#effort).
    default: The tool's choice
  on_limit:
    meaning: For a prompt. With `end_turn`, it [keeps its work and succeeds](limits.md#ending-a-turn-at-a-limit) at its own `timeout`, `max_turns` or `budget`. On a workflow step, those limits are [shared by the prompts inside](limits.md#a-limit-that-several-prompts-share).
    default: "`fail`"
  fallback:
    meaning: For a prompt. What to try, in order, when it meets a [usage limit](agents.md#usage-limits-and-outages). Each is `{tool, model}`.
    default: "`defaults.fallback`"
  mcp:
    meaning: For a prompt. The names of the [MCP servers](mcp.md) whose tools its agent gets. `[]` means none.
    default: "`defaults.mcp`"
  session:
    meaning: For a prompt. `continue` resumes the [session](agents.md#sessions) of this step's previous pass. `thread` also resumes that of an earlier run on the same issue or pull request.
    default: A new session
  session.from:
    meaning: The id of a prompt whose session this step resumes. This step must depend on it, and it may not be a fan-out.
  max_turns:
    meaning: For a prompt. Limits the agent's turns, if the tool supports that.
  interactive:
    meaning: For a prompt. `true` [opens the tool in the user's terminal](agents.md#interactive-steps).
    default: "`false`"
  permissions:
    meaning: For a prompt in a [strict](limits.md#strict-requirements) sandbox. The tool starts in its mode that asks nothing, even in a read-only step.
  requires:
    meaning: What the step [needs from a driver](limits.md#requirements).
    default: From the enclosing steps and `defaults.requires`
  requires.env:
    meaning: The [secrets](secrets.md) that the step gets.
  requires.labels:
    meaning: The labels that its driver must have.
  requires.network:
    meaning: Whether it may use the network, or [the hosts that it may reach](sandbox.md#the-network).
    default: Not limited
  requires.isolation:
    meaning: "`worktree` keeps the step out of your checkout, and `sandbox` runs it in [the sandbox](sandbox.md)."
    default: "`none`, unless [an outsider starts the run](sandbox.md#when-outsiders-start-the-run)"
  requires.strict:
    meaning: With `true`, the network and isolation at this level are [a minimum](limits.md#strict-requirements) that no inner step and no option loosens.
    default: "`false`"
  requires.host:
    meaning: With `true`, only a driver that runs steps on its own machine gets it. Baton's own drivers all do.
    default: "`false`"
  timeout:
    meaning: A [time limit](limits.md#time) on the step, such as `90s` or `1h30m`.
    default: No limit
  budget:
    meaning: A [limit in tokens or dollars](limits.md#budgets) on a prompt, a sub-workflow or a fan-out.
    default: No limit
  budget.tokens: *tokens
  budget.usd: *usd
  scorers:
    meaning: The [scorers](scorers.md) that judge a sample of its successful passes. Only for a prompt or a workflow step.
  scorers.names:
    meaning: The names of files in `scorers/`.
  scorers.sampling:
    meaning: With `all`, every pass is judged.
    default: Each scorer's `samplingRate`
  scorers.batch:
    meaning: "Only `false`: each scorer has a judge of its own."
    default: "`false`"
  scorers.start:
    meaning: "Only `auto`: the driver starts the judges, after its last step."
    default: "`auto`"
