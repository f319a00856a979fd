schemaVersion: v1alpha1
name: upgrade
description: Upgrade dependencies, with one pull request for each, and repair their checks and conflicts.
on: { schedule: "43 4 * * 2" } # Tuesdays, in UTC.
timeout: 2h # Of work, in all. Waiting does not count.
budget: { tokens: 4000000 }
x-test: &test make test
setup:
  command: make setup
defaults: { requires: { isolation: sandbox } } # A new release is untrusted code.
steps:
  - { id: proposed, read: { pulls: { state: all, search: Upgrade, since: 90d } } }
  - id: outdated
    needs: proposed
    workspace: new # So that setup runs. It commits nothing.
    command: make outdated
  - id: choose
    needs: outdated
    prompt_file: upgrade/choose.md
    output: { packages: [{ name: string, to: string }] }
  - id: upgrade
    needs: choose
    if: length(steps.choose.outputs.packages) <= 10 # The most pull requests that a run opens.
    for_each: steps.choose.outputs.packages
    workflow:
      budget: { tokens: 750000 }
      loop: # The first round upgrades. Each later one deals with news of the pull request.
        max_iterations: 8
        while: steps.news.outputs.reason == 'checks_failed' || steps.news.outputs.reason == 'conflict'
      steps:
        - id: change
          workspace: new
          deliver:
            title: Upgrade {{ item.name }} to {{ item.to }}
            body: "{{ steps.change.outputs.notes }}"
            key: upgrade-{{ item.name }} # While its pull request is open, a newer version updates that one.
            push_to_pr: true # A later round never opens another.
          workflow:
            outputs: { notes: steps.edit.outputs.notes, answer: steps.mend.outputs.answer }
            steps:
              - id: edit
                if: "!steps.news.outputs"
                prompt_file: upgrade/edit.md
                with: { test: *test }
                output: { notes: string }
                commit: Upgrade {{ item.name }} to {{ item.to }}
              - { id: test, needs: edit, command: *test }
              - { id: repair, needs: test, if: "steps.test.code == 'command_failed'", prompt_file: upgrade/repair.md, session: { from: edit }, commit: "Adapt to {{ item.name }} {{ item.to }}", loop: { back_to: test, max_iterations: 2 } }
              - id: mend
                needs: [edit, repair]
                if: always() && steps.edit.outcome == 'skipped'
                prompt_file: upgrade/mend.md
                with: { test: *test }
                session: { from: edit }
                output: { title: string, answer: string }
                commit: "{{ steps.mend.outputs.title }}"
        - { id: reply, needs: change, if: steps.change.outputs.answer, post: { to: "{{ steps.news.outputs.number }}", comment: "{{ steps.change.outputs.answer }}" } }
        - { id: news, needs: [change, reply], wait: { for: [checks_failed, conflict], up_to: 21d } }
