workflow: triage
x-issue: &issue { kind: issue, thread: { number: 9, kind: issue, title: It crashes on start } }
x-others: &others
  items:
    - { number: 4, kind: issue, state: open, title: Crash at start-up, body: "", author: ann, labels: [], url: "" }
    - { number: 9, kind: issue, state: open, title: It crashes on start, body: "", author: bo, labels: [], url: "" }
cases:
  - name: a duplicate is labelled and pointed out
    event: *issue
    assume: { others: *others, sort: { labels: [bug], duplicate_of: 4 } }
    expect:
      - contains(steps.sort.prompt, 'Crash at start-up')
      - contains(steps.label.post.labels.add, 'bug')
      - contains(steps.duplicate.post.comment.body, '#4')

  - name: a new problem gets only labels
    event: *issue
    assume: { others: *others, sort: { labels: [bug], duplicate_of: 0 } }
    expect:
      - steps.label.outcome == 'success'
      - steps.duplicate.outcome == 'skipped'

  - name: an issue is no duplicate of itself
    event: *issue
    assume: { others: *others, sort: { labels: [], duplicate_of: 9 } }
    expect:
      - steps.duplicate.outcome == 'skipped'

  - name: a run that is started by hand does nothing
    event: {}
    expect:
      - run.status == 'succeeded'
      - steps.sort.outcome == 'skipped'
