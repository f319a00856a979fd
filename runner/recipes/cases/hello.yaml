# `baton test` plays these cases. No step runs.
workflow: hello
cases:
  - name: the change is tested
    expect:
      - run.status == 'succeeded'
      - steps.change.test.outcome == 'success'

  - name: failing tests fail the run
    assume: { change.test: failed }
    expect:
      - run.status == 'failed'
