include:
  - component: $CI_SERVER_FQDN/GROUP/baton/baton@2
    inputs:
      job: build
      stage: build
      rules: [{ if: $CI_COMMIT_TAG =~ /^v/ }]
      workflow: release
      push: false
      handoff: true

  - component: $CI_SERVER_FQDN/GROUP/baton/baton@2
    inputs:
      job: sign
      stage: deploy
      rules: [{ if: $CI_COMMIT_TAG =~ /^v/ }]
      workflow: release # Accept only a run of this workflow from the first job.
      env: SIGNING_KEY
      only: sign
      push: false

sign:
  # SIGNING_KEY is scoped to this environment, so no other job has it.
  environment: { name: signing, action: access }
  artifacts:
    name: release
    when: on_success
    paths: [dist/]
