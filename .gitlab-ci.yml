# For a copy of Baton on GitLab. `component: …/baton@2` finds only versions in the CI/CD catalog,
# and only a job with `release` puts one there.
release:
  image: registry.gitlab.com/gitlab-org/cli:latest
  rules:
    - if: $CI_COMMIT_TAG =~ /^v?\d+\.\d+\.\d+$/
  script: echo "Releasing $CI_COMMIT_TAG"
  release:
    tag_name: $CI_COMMIT_TAG
    description: See CHANGELOG.md.
