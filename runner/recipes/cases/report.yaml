workflow: report
cases:
  - name: the week's report replaces the last
    assume:
      issues: { items: [] }
      merged:
        items:
          - { number: 7, kind: pr, state: merged, title: Add search, body: "", author: ann, labels: [], url: "" }
      waiting: { items: [] }
      write: { report: Search has landed. }
    expect:
      - contains(steps.write.prompt, 'Add search')
      - steps.publish.post.issue.body == 'Search has landed.'
      - steps.publish.post.issue.key == 'weekly-report'

  - name: nothing is published if a list cannot be read
    assume: { merged: failed }
    expect:
      - run.status == 'failed'
      - steps.publish.outcome == 'skipped'
