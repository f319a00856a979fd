schemaVersion: v1alpha1
name: fix
description: Answer `/baton TEXT`, or make the change that it asks for and stay with it until it is merged.
on: { comment: "*" }
timeout: 3h # Of work, in all. Waiting does not count.
budget: { tokens: 5000000 }
x-test: &test make test
setup:
  command: make setup
defaults: { requires: { isolation: sandbox } }
loop: # The first round does what was asked. Each later one deals with news of the pull request.
  max_iterations: 20
  while: steps.checks.outputs.reason == 'checks_failed' || steps.news.outputs.reason == 'checks_failed'
    || steps.news.outputs.reason == 'feedback' || steps.news.outputs.reason == 'conflict'
steps:
  - id: change
    if: "!event.pr || !event.pr.fork && event.thread.state != 'closed' && event.thread.state != 'merged'" # A fork's code is never run.
    workspace: new
    timeout: 45m
    deliver:
      push_to_pr: true # On a pull request, add to it. On an issue, open one.
      title: "{{ steps.change.outputs.title }}"
      body: "{{ markdown(steps.change.outputs.answer) }}\n\n{{ markdown(steps.change.outputs.repair) }}\n\nCloses #{{ event.thread.number }}."
    workflow:
      outputs: { title: steps.edit.outputs.title, answer: steps.edit.outputs.answer, update: steps.address.outputs, repair: "steps.repair.passes[-2].outputs.text" }
      steps:
        - id: edit
          if: "!(steps.news.outputs || steps.checks.outputs)"
          prompt_file: fix/edit.md
          with: { test: *test }
          session: thread
          output: { title: string, answer: string }
          commit: "{{ steps.edit.outputs.title }}"
        - id: address
          needs: edit
          if: always() && steps.edit.outcome == 'skipped'
          prompt_file: fix/address.md
          session: { from: edit }
          output: { title: string, answer: string, replies: [{ thread: string, body: string }] }
          commit: "{{ steps.address.outputs.title }}"
        - { id: test, needs: [edit, address], if: "!(steps.edit.code || steps.address.code) && (steps.edit.changes.commits[0] || steps.address.changes.commits[0])", command: *test }
        - { id: repair, needs: test, if: "steps.test.code == 'command_failed'", prompt_file: fix/repair.md, session: { from: edit }, commit: Repair the failing tests, loop: { back_to: test, max_iterations: 3 } }
  - id: reply
    needs: change
    if: steps.change.outcome == 'success' && (event.pr || steps.change.outputs.update || !steps.change.changes.pr_url)
    post:
      to: "{{ steps.news.outputs.number }}"
      comment: "{{ markdown(steps.change.outputs.answer) }}{{ markdown(steps.change.outputs.update.answer) }}\n\n{{ markdown(steps.change.outputs.repair) }}"
      replies: "{{ steps.change.outputs.update.replies }}"
  - id: news # It follows its own pull request to the end,
    needs: [change, reply]
    if: "!event.pr || event.pr.own"
    wait: { for: [checks_failed, feedback, conflict], up_to: 14d }
  - id: checks # and a person's only until its commit has passed the checks.
    needs: [change, reply]
    if: steps.change.outcome == 'success' && event.pr && !event.pr.own && steps.change.changes.commits[0]
    wait: { for: [checks_passed, checks_failed], up_to: 1d }
  - { id: advise, needs: [], if: "event.pr && (event.pr.fork || event.thread.state == 'closed' || event.thread.state == 'merged')", prompt_file: fix/advise.md, output: { answer: string } }
  - { id: advice, needs: advise, post: { comment: "{{ steps.advise.outputs.answer }}" } }
