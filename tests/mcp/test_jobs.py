"""Plans and generated pipelines give a server's keys to the job that runs its prompt."""

from tests.cli.conftest import baton, project  # noqa: F401
from tests.dryrun.test_pipeline import START, github
from tests.dryrun.test_pipeline import plan as dry_plan  # noqa: F401
from tests.sync.test_plan import plan, steps

CONFIG = {".baton/config.yaml": "mcp: {docs: {command: serve, env: [KEY]}}"}


def test_a_generated_pipeline_gives_the_key_only_to_the_prompts_job_and_adds_no_job():
    body = "defaults: {mcp: [docs]}\n" + steps(
        "id: a, prompt: Hi",
        "id: test, needs: a, command: x",
        "id: sign, needs: test, command: x, requires: {env: [SIGN]}",
    )
    jobs = [(job.only, job.secrets) for job in plan(body, CONFIG).jobs]
    assert jobs == [(("a", "test"), ("KEY",)), (("sign",), ("SIGN",))]


def test_a_dry_run_shows_the_server_and_finds_a_job_without_its_key(dry_plan):  # noqa: F811
    body, job = steps("id: a, prompt: Hi, mcp: [docs]"), START | {"install": "claude"}
    assert "add KEY to its `env`" in dry_plan(body, github(one=job), files=CONFIG).messages

    found = dry_plan(body, github(one=job | {"env": "KEY"}), files=CONFIG)
    assert found.took == [("one", ["a"])]
    assert found.data["steps"][0]["mcp"] == ["docs (with KEY)"]
