schemaVersion: v1alpha1
name: upgrade
description: Upgrade dependencies, with one pull request for each, and repair those whose checks fail.
on: { schedule: "43 4 * * 2" } # Tuesdays, in UTC.
timeout: 2h # Of work, in all. Waiting does not count.
budget: { tokens: 4000000 }
x-test: &test make test
setup:
  command: make setup
defaults: { requires: { isolation: sandbox } } # A new release is untrusted code.
steps:
  - id: outdated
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
      steps:
        - id: change
          workspace: new
          deliver:
            title: Upgrade {{ item.name }} to {{ item.to }}
            body: "{{ steps.change.outputs.notes }}"
            key: upgrade-{{ item.name }} # While its pull request is open, later runs update that one.
          workflow:
            outputs: { notes: steps.edit.outputs.notes }
            steps:
              - id: edit
                prompt_file: upgrade/edit.md
                with: { test: *test }
                output: { notes: string }
                commit: Upgrade {{ item.name }} to {{ item.to }}
              - { id: test, needs: edit, command: *test }
              - id: repair
                needs: test
                if: steps.test.code == 'command_failed'
                prompt_file: upgrade/repair.md
                session: { from: edit }
                commit: Adapt to {{ item.name }} {{ item.to }}
                loop: { back_to: test, max_iterations: 2 }
        - { id: checks, needs: change, wait: { for: checks_failed, up_to: 6d } } # Until the next run.
        - id: mend
          needs: checks
          if: steps.checks.outputs.reason == 'checks_failed'
          workspace: new
          prompt_file: upgrade/mend.md
          with: { test: *test }
          session: continue
          commit: Repair the checks for {{ item.name }} {{ item.to }}
          deliver: push
          loop: { back_to: checks, max_iterations: 3 }
