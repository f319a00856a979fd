workflow: fix
x-issue: &issue { kind: comment, text: add a search box, thread: { number: 3, kind: issue, state: open } }
x-pr: &pr { kind: comment, text: add a test, thread: { number: 7, kind: pr, state: open }, pr: {} }
x-edit: &edit { title: Add search, answer: I added it. }
x-address: &address { title: Handle empty queries, answer: Fixed., replies: [] }
cases:
  - name: a request on an issue opens a tested pull request
    event: *issue
    assume: { change.edit: *edit, news: { reason: merged } }
    expect:
      - run.status == 'succeeded'
      - contains(steps.change.edit.prompt, 'add a search box')
      - steps.change.test.outcome == 'success'
      - steps.change.address.outcome == 'skipped'
      - steps.change.repair.outcome == 'skipped'
      - steps.change.deliver.kind == 'pr'
      - steps.change.deliver.title == 'Add search'
      - "contains(steps.change.deliver.body, 'Closes #3.')"
      - steps.reply.outcome == 'skipped'
      - steps.news.outcome == 'success'
      - steps.checks.outcome == 'skipped'
      - steps.advise.outcome == 'skipped'
      - length(steps.change.passes) == 1

  - name: a question is answered, and nothing is tested or delivered
    event: *issue
    assume:
      change.edit: { outputs: { title: "", answer: It is in app.py. }, commits: 0 }
      news: { reason: nothing }
    expect:
      - steps.change.test.outcome == 'skipped'
      - steps.change.deliver == null
      - contains(steps.reply.post.comment.body, 'It is in app.py.')

  - name: failing tests are repaired
    event: *issue
    assume:
      change.edit: *edit
      change.test: { passes: [{ outcome: failed, log: test_search failed }, success] }
      change.repair: { text: I also fixed the index. }
      news: { reason: merged }
    expect:
      - contains(steps.change.repair.passes[0].prompt, 'test_search failed')
      - contains(steps.change.deliver.body, 'I also fixed the index.')

  - name: a change whose tests keep failing is not delivered
    event: *issue
    assume: { change.edit: *edit, change.test: failed }
    expect:
      - run.status == 'failed'
      - steps.change.repair.code == 'loop_exhausted'
      - steps.change.deliver == null
      - steps.reply.outcome == 'skipped'

  - name: a failed agent is not followed by tests
    event: *issue
    assume: { change.edit: failed }
    expect:
      - run.status == 'failed'
      - steps.change.test.outcome == 'skipped'

  - name: its own pull request is followed until it is merged
    event: *issue
    assume:
      change.edit: *edit
      change.address: { <<: *address, replies: [{ thread: t1, body: Done. }] }
      news:
        passes:
          - { reason: checks_failed, number: 8 }
          - { reason: feedback, number: 8 }
          - { reason: conflict, number: 8 }
          - { reason: merged }
    expect:
      - run.status == 'succeeded'
      - length(steps.change.passes) == 4
      - steps.change.edit.outcome == 'skipped'
      - steps.change.test.outcome == 'success'
      - steps.change.deliver.kind == 'push'
      - steps.reply.post.to == 8
      - steps.reply.post.replies[0].thread == 't1'

  - name: a person's pull request is followed until its checks pass
    event: *pr
    assume:
      change.edit: *edit
      change.address: *address
      checks: { passes: [{ reason: checks_failed }, { reason: checks_passed }] }
    expect:
      - length(steps.change.passes) == 2
      - steps.change.passes[0].deliver.kind == 'push'
      - contains(steps.reply.passes[0].post.comment.body, 'I added it.')
      - steps.change.address.outcome == 'success'
      - steps.news.outcome == 'skipped'
      - steps.advise.outcome == 'skipped'

  - name: a request on Baton's own pull request waits for all its news
    event: { <<: *pr, pr: { own: true } }
    assume: { change.edit: *edit, news: { reason: closed } }
    expect:
      - steps.reply.outcome == 'success'
      - steps.news.outcome == 'success'
      - steps.checks.outcome == 'skipped'

  - name: a fork's pull request gets only advice
    event: { <<: *pr, pr: { fork: true } }
    assume: { advise: { answer: Test the empty query. } }
    expect: &advice
      - run.status == 'succeeded'
      - steps.change.outcome == 'skipped'
      - steps.advice.post.comment.body == 'Test the empty query.'

  - name: so does a closed one
    event: { <<: *pr, thread: { number: 7, kind: pr, state: closed } }
    assume: { advise: { answer: Test the empty query. } }
    expect: *advice

  - name: and a merged one
    event: { <<: *pr, thread: { number: 7, kind: pr, state: merged } }
    assume: { advise: { answer: Test the empty query. } }
    expect: *advice
