workflow: review
x-thread: &thread { number: 7, kind: pr, state: open, title: Add search }
x-finding: &finding { path: app.py, line: 3, end_line: 3, body: An empty query crashes., suggestion: "" }
cases:
  - name: a new pull request gets a summary and findings
    event: { kind: pull_request, thread: *thread, pr: { new_diff: +def search() } }
    assume:
      look: { summary: Fix the crash first., findings: [*finding], fixed: [] }
    expect:
      - contains(steps.look.prompt, '+def search()')
      - steps.say.post.review.body == 'Fix the crash first.'
      - steps.say.post.review.comments[0].line == 3
      - steps.add.outcome == 'skipped'

  - name: after a push it adds findings, and resolves only its own open threads
    event:
      kind: pull_request
      thread: *thread
      pr:
        since: 1a2b3c4
        new_diff: +if not query
        threads:
          - { id: own, own: true, resolved: false }
          - { id: a person's, own: false, resolved: false }
          - { id: resolved, own: true, resolved: true }
    assume:
      look:
        summary: Better.
        findings: [*finding]
        fixed:
          - { id: own, how: It checks now. }
          - { id: a person's, how: Done. }
          - { id: resolved, how: Done. }
    expect:
      - steps.say.outcome == 'skipped'
      - length(steps.add.post.review.comments) == 1
      - steps.resolve[0].reply.post.replies[0].body == 'It checks now.'
      - steps.resolve[0].reply.post.replies[0].resolve
      - steps.resolve[1].reply.outcome == 'skipped'
      - steps.resolve[2].reply.outcome == 'skipped'

  - name: a push with nothing new is not reviewed
    event: { kind: pull_request, thread: *thread, pr: { since: 1a2b3c4, new_diff: "" } }
    expect:
      - steps.look.outcome == 'skipped'

  - name: /baton review gets a whole review, even of a fork
    event: { kind: comment, thread: *thread, pr: { fork: true, since: 1a2b3c4, new_diff: "" } }
    assume:
      look: { summary: I would merge it., findings: [], fixed: [] }
    expect:
      - steps.say.post.review.body == 'I would merge it.'
      - steps.add.outcome == 'skipped'

  - name: /baton review on an issue does nothing
    event: { kind: comment, thread: { number: 3, kind: issue } }
    expect:
      - steps.look.outcome == 'skipped'
