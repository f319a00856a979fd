# One include of this file makes one job that runs `baton ci`.
# The inputs come from runner/ci/inputs.py.
spec:
  inputs:
    # BEGIN inputs: written by `make generate`
    workflow:
      description: The workflow to start, or to resume if this pipeline has its run. Empty only
        resumes.
      default: ''
    role:
      description: 'This job''s part in a generated pipeline: start, work, publish, commands or
        events.'
      default: ''
    wake:
      description: 'Go on with the parked runs that can: those of the event''s thread, or else
        all.'
      type: boolean
      default: false
    inputs:
      description: The workflow's inputs, as YAML or JSON.
      default: ''
    input:
      description: More inputs, one NAME=VALUE a line, each read by its declared type.
      default: ''
    last-valid:
      description: Start from the last valid version of a workflow whose file is invalid.
      type: boolean
      default: false
    env:
      description: The names of the secrets that this job provides, with commas between them.
      default: ''
    labels:
      description: The labels of this job or machine, with commas between them.
      default: ''
    install:
      description: Agent CLIs to install at their tested versions, such as claude,codex.
      default: ''
    tools:
      description: Which agent tool each name stands for, such as default=claude,review=codex.
      default: ''
    only:
      description: Take only the steps whose paths match these globs.
      default: ''
    assets:
      description: A folder of team assets for agents, copied into every worktree.
      default: ''
    cache-dir:
      description: A folder for the caches of `setup.cache`, which your pipeline keeps between
        jobs.
      default: ''
    respond:
      description: Answer a gate first, as STEP=CHOICE.
      default: ''
    note:
      description: A note to record with the answer.
      default: ''
    run:
      description: The id of a run to resume, from an earlier pipeline.
      default: ''
    key:
      description: Which run, where a pipeline has several.
      default: ''
    shard:
      description: This job's share of the scattered items, as I/N.
      default: ''
    shards:
      description: With scatter, the most shards that the shards output lists.
      type: number
      default: 16
    setup:
      description: Run setup. If false, the steps that need it are held.
      type: boolean
      default: true
    push:
      description: Let this job push and deliver.
      type: boolean
      default: true
    checkpoint:
      description: Write the run ref on origin.
      type: boolean
      default: true
    comment:
      description: Keep a status comment on the issue or pull request.
      type: boolean
      default: true
    handoff:
      description: A later job continues, so an unfinished run does not fail this one.
      type: boolean
      default: false
    park:
      description: A run that waits only at a gate, a `wait` or a usage limit does not fail this
        job.
      type: boolean
      default: false
    scatter:
      description: Run up to the fan-outs, and leave their items to shards.
      type: boolean
      default: false
    strict:
      description: Hold a step if any of its limits cannot be enforced.
      type: boolean
      default: false
    best-effort:
      description: Run a step without a sandbox or network limit that cannot be enforced here.
      type: boolean
      default: false
    auto-approve:
      description: Approve the gates that are not required, and take each choice's default.
      type: boolean
      default: false
    max-parallel:
      description: The most steps that run at once, by default 4.
      type: number
      default: 4
    max-duration:
      description: Stop the steps and hand off after this long, such as 50m.
      default: 50m
    retry-failed:
      description: Retry what failed the run. A job that is run again does so anyway.
      type: boolean
      default: false
    takeover:
      description: Take a run that another job has claimed, without waiting.
      type: boolean
      default: false
    allow-any-actor:
      description: Let someone without write access start a run.
      type: boolean
      default: false
    dir:
      description: Baton's folder in the checkout, if not .baton.
      default: ''
    verbose:
      description: Trace git calls, API calls and claims on standard error, with secrets masked.
      type: boolean
      default: false
    token:
      description: The token for pushes, pull requests and comments. Name a masked variable, as
        $NAME.
      default: ''
    state-key:
      description: A secret that encrypts the handoff and the run ref. One that turns out empty
        is an error. Name a masked variable, as $NAME.
      default: none
    retention-days:
      description: How many days the handoff is kept.
      type: number
      default: 30
    working-directory:
      description: The checkout to work in.
      default: .
    job:
      description: The job's name. Two includes need two names.
      default: baton
    stage:
      description: The job's stage.
      default: test
    image:
      description: An image with Python and git. For install, also with npm or apt-get.
      default: python:3.13
    tags:
      description: The runner's tags. Empty keeps the pipeline's default.
      type: array
      default: []
    needs:
      description: The jobs whose handoffs this one takes. Empty waits for all earlier stages.
      type: array
      default: []
    when:
      description: When the job runs.
      options:
      - on_success
      - on_failure
      - always
      - manual
      default: on_success
    rules:
      description: The job's rules. The default leaves out Baton's own branches, and merge request
        pipelines, which would repeat the branch's.
      type: array
      default:
      - if: $CI_COMMIT_REF_NAME !~ /^baton\// && $CI_PIPELINE_SOURCE != "merge_request_event"
    parallel:
      description: Above 1, that many jobs, each of which runs one shard.
      type: number
      default: 1
    timeout:
      description: The job's time limit. A job that reaches it uploads nothing.
      default: 60m
    script-timeout:
      description: When the runner stops Baton. Keep it between max-duration and timeout.
      default: 55m
    source:
      description: 'Where Baton is installed from: a git URL, with #REF for a tag, branch or commit,
        or the path of a wheel or of a checkout. Variables are expanded.'
      default: $BATON_SOURCE
    expand-variables:
      description: 'Whether $NAME in inputs, input, respond, note, run and key stands for that
        CI/CD variable. Baton does not quote its value, so use input, not inputs, for free text.
        Unless the variable is raw, GitLab has expanded $5 and $name in it by then: write $$ for
        a dollar sign.'
      type: boolean
      default: false
    # END inputs
---
# An input cannot leave a keyword out, and `needs: []` is not the same as no `needs`. So the job
# extends a hidden job that is named after the value. With the default value, the second name of
# each pair equals the first, and replaces it.
".$[[ inputs.job ]] needs $[[ inputs.needs ]]":
  needs: $[[ inputs.needs ]]
".$[[ inputs.job ]] needs []":
  variables: {}

".$[[ inputs.job ]] tags $[[ inputs.tags ]]":
  tags: $[[ inputs.tags ]]
".$[[ inputs.job ]] tags []":
  variables: {}

".$[[ inputs.job ]] parallel $[[ inputs.parallel ]]":
  parallel: $[[ inputs.parallel ]]
  variables:
    BATON_INPUT_SHARD: $CI_NODE_INDEX/$CI_NODE_TOTAL
".$[[ inputs.job ]] parallel 1":
  variables:
    BATON_INPUT_SHARD: $[[ inputs.shard ]]

"$[[ inputs.job ]]":
  extends:
    - ".$[[ inputs.job ]] needs $[[ inputs.needs ]]"
    - ".$[[ inputs.job ]] tags $[[ inputs.tags ]]"
    - ".$[[ inputs.job ]] parallel $[[ inputs.parallel ]]"
  # The project's default scripts, services and cache are meant for another image, and would bring
  # the repository's code, or an agent's files, into a job that holds a token.
  inherit:
    default: [tags, retry]
  stage: $[[ inputs.stage ]]
  image: $[[ inputs.image ]]
  when: $[[ inputs.when ]]
  rules: $[[ inputs.rules ]]
  timeout: $[[ inputs.timeout ]]
  variables:
    # Git reads the job token from the environment, and the runner stores none in the checkout.
    FF_GIT_URLS_WITHOUT_TOKENS: "true"
    RUNNER_SCRIPT_TIMEOUT: $[[ inputs.script-timeout ]]
    # What this version starts. A handoff that claims an older format would get older rules.
    BATON_INPUT_MIN_FORMAT: "2"
    # A variable cannot hold a boolean. Joined to an empty variable, the value is text.
    BATON_EMPTY: ""
    # BEGIN variables: written by `make generate`
    BATON_INPUT_WORKFLOW:
      value: $[[ inputs.workflow ]]
      expand: false
    BATON_INPUT_ROLE:
      value: $[[ inputs.role ]]
      expand: false
    BATON_INPUT_WAKE: $[[ inputs.wake ]]$BATON_EMPTY
    BATON_INPUT_INPUTS:
      value: $[[ inputs.inputs ]]
      expand: $[[ inputs.expand-variables ]]
    BATON_INPUT_INPUT:
      value: $[[ inputs.input ]]
      expand: false
    BATON_INPUT_LAST_VALID: $[[ inputs.last-valid ]]$BATON_EMPTY
    BATON_INPUT_ENV:
      value: $[[ inputs.env ]]
      expand: false
    BATON_INPUT_LABELS:
      value: $[[ inputs.labels ]]
      expand: false
    BATON_INPUT_INSTALL:
      value: $[[ inputs.install ]]
      expand: false
    BATON_INPUT_TOOLS:
      value: $[[ inputs.tools ]]
      expand: false
    BATON_INPUT_ONLY:
      value: $[[ inputs.only ]]
      expand: false
    BATON_INPUT_ASSETS:
      value: $[[ inputs.assets ]]
      expand: false
    BATON_INPUT_CACHE_DIR:
      value: $[[ inputs.cache-dir ]]
      expand: false
    BATON_INPUT_RESPOND:
      value: $[[ inputs.respond ]]
      expand: $[[ inputs.expand-variables ]]
    BATON_INPUT_NOTE:
      value: $[[ inputs.note ]]
      expand: $[[ inputs.expand-variables ]]
    BATON_INPUT_RUN:
      value: $[[ inputs.run ]]
      expand: $[[ inputs.expand-variables ]]
    BATON_INPUT_KEY:
      value: $[[ inputs.key ]]
      expand: $[[ inputs.expand-variables ]]
    BATON_INPUT_SHARDS: $[[ inputs.shards ]]$BATON_EMPTY
    BATON_INPUT_SETUP: $[[ inputs.setup ]]$BATON_EMPTY
    BATON_INPUT_PUSH: $[[ inputs.push ]]$BATON_EMPTY
    BATON_INPUT_CHECKPOINT: $[[ inputs.checkpoint ]]$BATON_EMPTY
    BATON_INPUT_COMMENT: $[[ inputs.comment ]]$BATON_EMPTY
    BATON_INPUT_HANDOFF: $[[ inputs.handoff ]]$BATON_EMPTY
    BATON_INPUT_PARK: $[[ inputs.park ]]$BATON_EMPTY
    BATON_INPUT_SCATTER: $[[ inputs.scatter ]]$BATON_EMPTY
    BATON_INPUT_STRICT: $[[ inputs.strict ]]$BATON_EMPTY
    BATON_INPUT_BEST_EFFORT: $[[ inputs.best-effort ]]$BATON_EMPTY
    BATON_INPUT_AUTO_APPROVE: $[[ inputs.auto-approve ]]$BATON_EMPTY
    BATON_INPUT_MAX_PARALLEL: $[[ inputs.max-parallel ]]$BATON_EMPTY
    BATON_INPUT_MAX_DURATION:
      value: $[[ inputs.max-duration ]]
      expand: false
    BATON_INPUT_RETRY_FAILED: $[[ inputs.retry-failed ]]$BATON_EMPTY
    BATON_INPUT_TAKEOVER: $[[ inputs.takeover ]]$BATON_EMPTY
    BATON_INPUT_ALLOW_ANY_ACTOR: $[[ inputs.allow-any-actor ]]$BATON_EMPTY
    BATON_INPUT_DIR:
      value: $[[ inputs.dir ]]
      expand: false
    BATON_INPUT_VERBOSE: $[[ inputs.verbose ]]$BATON_EMPTY
    BATON_INPUT_TOKEN: $[[ inputs.token ]]
    BATON_INPUT_STATE_KEY: $[[ inputs.state-key ]]
    BATON_INPUT_RETENTION_DAYS: $[[ inputs.retention-days ]]$BATON_EMPTY
    BATON_INPUT_WORKING_DIRECTORY:
      value: $[[ inputs.working-directory ]]
      expand: false
    BATON_INPUT_SOURCE: $[[ inputs.source ]]
    BATON_INPUT_EXPAND_VARIABLES: $[[ inputs.expand-variables ]]$BATON_EMPTY
    # END variables
  script:
    - |
      # Install Baton
      baton_source=${BATON_INPUT_SOURCE:?Set the source input, or the CI/CD variable BATON_SOURCE}
      baton_copy=$(mktemp -d)
      case $baton_source in
        *.whl)
          python3 -I -m zipfile -e "$baton_source" "$baton_copy"
          set -- "$baton_copy"/*.data/data/share/baton/scripts/install.py "$baton_source" ;;
        *://* | *@*:*)
          baton_url=${baton_source%%#*}
          baton_ref=${baton_source#"$baton_url"}
          baton_ref=${baton_ref#?}
          git init --quiet "$baton_copy"
          git -C "$baton_copy" fetch --quiet --depth 1 -- "${baton_url#git+}" "${baton_ref:-HEAD}"
          git -C "$baton_copy" checkout --quiet FETCH_HEAD
          set -- "$baton_copy/scripts/install.py" ;;
        *)
          set -- "$baton_source/scripts/install.py" ;;
      esac
      baton_environment=$(python3 -I "$@")
      rm -rf "$baton_copy"
      unset BATON_INPUT_SOURCE BATON_SOURCE # The URL may hold a token.
    - |
      # Add what the agents and the sandbox need, but only to a container that is thrown away
      set --
      if [ -n "${BATON_INPUT_INSTALL:-}" ] || { [ -n "${BATON_INPUT_ROLE:-}" ] && [ -f package.json ]; }; then
        command -v npm >/dev/null || set -- npm
      fi
      case ${BATON_INPUT_INSTALL:-} in
        *opencode*) command -v rg >/dev/null || set -- "$@" ripgrep ;;
      esac
      if [ "${CI_DISPOSABLE_ENVIRONMENT:-}" = true ] && ! command -v bwrap >/dev/null &&
        (cd -- "${BATON_INPUT_WORKING_DIRECTORY:-.}" &&
          { [ -n "${BATON_INPUT_ROLE:-}" ] || # With a role, the checkout may be of another branch.
            grep -rEqs 'prompt|isolation|network' -- "${BATON_INPUT_DIR:-.baton}"; } &&
          unshare --net --pid --fork --mount-proc true) 2>/dev/null; then
        set -- "$@" bubblewrap
      fi
      [ "${BATON_INPUT_ROLE:-work}" = work ] || set -- # Other roles run no step of their own.
      if [ $# != 0 ] && [ "${CI_DISPOSABLE_ENVIRONMENT:-}" = true ] && command -v apt-get >/dev/null; then
        { apt-get -qq update && apt-get -qq install --yes --no-install-recommends "$@"; } >/dev/null ||
          echo "baton: apt-get could not install $*."
      fi
    - |
      # Run Baton
      : "${BATON_INPUT_STATE_KEY:?The state-key input names a variable that is empty here. Check its scope, and whether it is protected}"
      mkdir -p .baton-state
      echo '*' > .baton-state/.gitignore
      export BATON_INPUT_ARTIFACT="baton-$CI_JOB_ID"
      export BATON_INPUT_FROM="$PWD/.baton-state"
      export BATON_INPUT_STATE="$BATON_INPUT_FROM/$BATON_INPUT_ARTIFACT"
      export BATON_INPUT_DOTENV="$BATON_INPUT_STATE.env"
      trap : INT TERM # The runner signals Baton too, which needs time to hand off.
      baton_status=0
      sh "$baton_environment/share/baton/scripts/run-job.sh" || baton_status=$?
    - |
      # Keep only outputs in the dotenv report, in case Baton was killed before it could replace that
      baton_report=$BATON_INPUT_DOTENV
      baton_names='RUN_ID|STATUS|END|REFUSED|OUTPUTS|BRANCHES|PR_URLS|TOKENS|COST_USD|SHARDS'
      baton_outputs=
      if [ -f "$baton_report" ]; then
        baton_outputs=$(LC_ALL=C grep -aEx "BATON_($baton_names)=[^\$%[:cntrl:]]*" "$baton_report") || :
      fi
      chmod -R u+rwX .baton-state 2>/dev/null || :
      rm -rf "$baton_report"
      [ -z "$baton_outputs" ] || printf '%s\n' "$baton_outputs" > "$baton_report"
      exit "$baton_status"
  artifacts:
    name: baton-$CI_JOB_ID
    when: always
    access: developer
    expire_in: $[[ inputs.retention-days ]] days
    paths:
      - .baton-state/baton-$CI_JOB_ID/
    reports:
      dotenv: .baton-state/baton-$CI_JOB_ID.env
