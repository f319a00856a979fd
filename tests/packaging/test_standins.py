"""The stand-ins for GitHub's actions enforce GitHub's rules, and the runner rigs use them."""

import pytest

from tests.rigs import repos
from tests.rigs.standins import actions


@pytest.fixture
def use(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RIG_ARTIFACTS", str(tmp_path / "store"))
    monkeypatch.setenv("GITHUB_RUN_ID", "1")
    repos.write(tmp_path, {"out/run.sh": "#!/bin/sh\n", "out/.hidden": "", "out/.git/config": ""})

    def call(action, **inputs):
        with monkeypatch.context() as step:
            for name, value in inputs.items():
                step.setenv(f"WITH_{name.upper()}", value)
            action()

    return call


def listing(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def test_an_upload_loses_hidden_files_and_modes(use, tmp_path):
    use(actions.upload_artifact, name="a", path="out")
    use(actions.download_artifact, name="a", path="got")
    assert listing(tmp_path / "got") == ["run.sh"]
    assert not (tmp_path / "got/run.sh").stat().st_mode & 0o111


def test_duplicate_artifact_name_is_refused_without_overwrite(use):
    use(actions.upload_artifact, name="a", path="out")
    with pytest.raises(SystemExit, match="Conflict"):
        use(actions.upload_artifact, name="a", path="out")
    use(actions.upload_artifact, name="a", path="out", overwrite="true")


@pytest.mark.parametrize("character", '":<>|*?\r\n')
def test_forbidden_characters_are_refused_in_names_and_paths(character, use, tmp_path):
    with pytest.raises(SystemExit, match="name is not valid"):
        use(actions.upload_artifact, name=f"a{character}", path="out")
    repos.write(tmp_path, {f"out/a{character}b/log": ""})
    with pytest.raises(SystemExit, match="path is not valid"):
        use(actions.upload_artifact, name="a", path="out")


@pytest.mark.parametrize(
    ("pattern", "files"),
    [("c-*", []), ("b-*", ["run.sh"]), ("a-*", ["a-1/run.sh", "a-2/run.sh"])],
)
def test_download_uses_a_folder_per_artifact_unless_only_one_matches(pattern, files, use, tmp_path):
    for name in ("a-1", "a-2", "b-1"):
        use(actions.upload_artifact, name=name, path="out")
    use(actions.download_artifact, pattern=pattern, path="got")
    assert listing(tmp_path / "got") == files


def test_another_runs_artifact_is_not_found(use, monkeypatch):
    use(actions.upload_artifact, name="a", path="out")
    monkeypatch.setenv("GITHUB_RUN_ID", "2")
    with pytest.raises(SystemExit, match="not found"):
        use(actions.download_artifact, name="a")


FRESH = (
    'test "$(git rev-list --count HEAD)" = 1 && test -z "$(git status -s)" && mkdir "$HOME/mine"'
)
WORKFLOW = f"""
on: push
jobs:
  first:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - run: |
          {FRESH}
          git -c user.name=T -c user.email=t@example.invalid commit --allow-empty -m Move
          git push origin main
          echo "$GITHUB_RUN_ID" > note
      - uses: actions/upload-artifact@v7
        with: {{ name: note, path: note }}
  second:
    needs: first
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with: {{ persist-credentials: false }}
      - run: |
          {FRESH}
          echo "head=$(git rev-parse HEAD)" >> "$GITHUB_OUTPUT"
      - uses: actions/download-artifact@v8
      - run: |
          echo "note=$(cat note)" >> "$GITHUB_OUTPUT"
          git fetch
"""
PIPELINE = f"""
first:
  script: ['{FRESH}', 'echo "$KEY" > note', 'echo NEXT=go > out.env']
  artifacts: {{ paths: [note], reports: {{ dotenv: out.env }} }}
play me:
  needs: [first]
  when: manual
  script: ['cat note && rm note', '{FRESH}', 'exit 3']
"""


def test_under_act_each_job_has_a_fresh_clone_of_the_events_commit(act, gitea, tmp_path):
    origin = gitea.new_repo()
    repo = repos.seeded_repo(tmp_path / "repo", origin=gitea.with_token(origin))
    head = repos.commit(repo, {".github/workflows/ci.yml": WORKFLOW})
    repos.git(repo, "push")

    pipeline = act(origin).run(run_id=7, secrets={"GITHUB_TOKEN": gitea.token})

    assert {name: job.ok for name, job in pipeline.jobs.items()} == {"first": True, "second": False}
    assert pipeline.jobs["second"].outputs == {"head": head, "note": "7"}
    assert "could not read Username" in pipeline.jobs["second"].log
    assert listing(pipeline.artifacts["note"]) == ["note"]


def test_under_gitlab_ci_local_a_manual_job_is_played_later_on_a_fresh_clone(gitlab, tmp_path):
    repo = repos.seeded_repo(tmp_path / "repo")
    repos.commit(repo, {".gitlab-ci.yml": PIPELINE})
    project = gitlab(repo)

    started = project.run(variables={"KEY": "a$HOME"})
    played = project.run(job="play me")

    assert {name: job.outputs for name, job in started.jobs.items()} == {"first": {"NEXT": "go"}}
    assert not played.jobs["play me"].ok
    assert "a$HOME" in played.jobs["play me"].log
    assert "$ exit 3" in played.jobs["play me"].log
