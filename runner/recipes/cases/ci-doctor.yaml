workflow: ci-doctor
x-failures: &failures [{ name: lint, log: "app.py:3: unused import" }]
x-diagnosis: &diagnosis { cause: An import is unused., details: Remove line 3. }
cases:
  - name: a failure on a pull request gets a comment there
    event:
      kind: checks_failed
      thread: { number: 7, kind: pr }
      pr: { diff: +import os }
      failures: *failures
    assume: { diagnose: *diagnosis }
    expect:
      - contains(steps.diagnose.prompt, 'unused import')
      - contains(steps.diagnose.prompt, '+import os')
      - contains(steps.comment.post.comment.body, 'An import is unused.')
      - steps.comment.post.comment.update
      - steps.issue.outcome == 'skipped'

  - name: a failure on a branch gets an issue
    event: { kind: checks_failed, failures: *failures }
    assume: { diagnose: *diagnosis }
    expect:
      - contains(steps.issue.post.issue.title, 'An import is unused.')
      - steps.issue.post.issue.key == 'ci-doctor'
      - steps.comment.outcome == 'skipped'

  - name: a run that is started by hand does nothing
    event: {}
    expect:
      - run.status == 'succeeded'
      - steps.diagnose.outcome == 'skipped'
      - steps.issue.outcome == 'skipped'
