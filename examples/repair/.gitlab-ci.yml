stages: [test, repair, publish]

test:
  stage: test
  image: python:3.13
  rules: [{ if: $CI_PIPELINE_SOURCE == "merge_request_event" }]
  script: [make test]

include:
  # Runs the agent and the code that it writes. It has no access token.
  - component: $CI_SERVER_FQDN/GROUP/baton/baton@2
    inputs:
      job: agent
      stage: repair
      when: on_failure
      rules: &own-merge-request
        - if: $CI_MERGE_REQUEST_SOURCE_BRANCH_NAME =~ /^baton\//
          when: never
        - if: $CI_MERGE_REQUEST_SOURCE_PROJECT_ID == $CI_PROJECT_ID
      workflow: repair
      install: claude
      push: false
      comment: false
      handoff: true

  # Pushes the fix and comments. It runs no step.
  - component: $CI_SERVER_FQDN/GROUP/baton/baton@2
    inputs:
      job: publish
      stage: publish
      when: on_failure
      rules: *own-merge-request
      workflow: repair # Accept only a run of this workflow from the agent's job.
      only: none
      token: $BATON_WRITE_TOKEN

# Each secret is scoped to one of these environments.
agent:
  environment: { name: baton-agent, action: access }

publish:
  environment: { name: baton-write, action: access }
