workflow: upgrade
x-chosen: &chosen
  proposed: { items: [] }
  outdated: { log: left-pad 1.0 2.0, commits: 0 }
  choose: { packages: [{ name: left-pad, to: "2.0" }] }
x-one: &one
  <<: *chosen
  upgrade.change.edit: { notes: Nothing breaks. }
  upgrade.news: { reason: merged }
cases:
  - name: each package gets a tested pull request
    assume:
      <<: *one
      choose: { packages: [{ name: left-pad, to: "2.0" }, { name: is-odd, to: "3.1" }] }
    expect:
      - run.status == 'succeeded'
      - contains(steps.choose.prompt, 'left-pad 1.0 2.0')
      - steps.upgrade[0].change.deliver.title == 'Upgrade left-pad to 2.0'
      - steps.upgrade[1].change.deliver.key == 'upgrade-is-odd'
      - all(steps.upgrade.items, .change.test.outcome == 'success' && .change.deliver.kind == 'pr')
      - steps.upgrade[0].change.repair.outcome == 'skipped'
      - steps.upgrade[0].change.mend.outcome == 'skipped'
      - steps.upgrade[0].reply.outcome == 'skipped'
      - length(steps.upgrade[0].change.passes) == 1

  - name: failing tests are repaired
    assume:
      <<: *one
      upgrade.change.test: { passes: [{ outcome: failed, log: pad is not a function }, success] }
    expect:
      - contains(steps.upgrade[0].change.repair.passes[0].prompt, 'pad is not a function')
      - steps.upgrade[0].change.deliver.kind == 'pr'

  - name: an upgrade whose tests keep failing is not delivered
    assume: { <<: *chosen, upgrade.change.test: failed }
    expect:
      - run.status == 'failed'
      - steps.upgrade[0].change.deliver == null

  - name: failed checks and conflicts are mended in the same pull request
    assume:
      <<: *one
      upgrade.news:
        passes:
          - { reason: checks_failed, number: 8 }
          - { reason: conflict, number: 8 }
          - { reason: merged }
      upgrade.change.mend:
        passes:
          - { outputs: { title: "", answer: The check is flaky. }, commits: 0 }
          - { title: Merge main, answer: "" }
    expect:
      - length(steps.upgrade[0].change.passes) == 3
      - steps.upgrade[0].change.passes[1].deliver == null
      - steps.upgrade[0].reply.passes[1].post.comment.body == 'The check is flaky.'
      - steps.upgrade[0].reply.passes[1].post.to == 8
      - steps.upgrade[0].change.edit.outcome == 'skipped'
      - steps.upgrade[0].change.deliver.kind == 'push'
      - steps.upgrade[0].reply.outcome == 'skipped'

  - name: a list of more than ten packages opens nothing
    assume:
      choose: { packages: [{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}] }
    expect:
      - steps.upgrade.outcome == 'skipped'
