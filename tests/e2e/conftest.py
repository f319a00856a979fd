from functools import partial

import pytest

from tests.e2e.forges import GitHub, GitLab


@pytest.fixture(params=["github", "gitlab"])
def forge(request, act, gitlab, tmp_path):
    """`forge(files, stages, origin)`, once for each runner: see forges.py."""
    kind, runner = (GitHub, act) if request.param == "github" else (GitLab, gitlab)
    return partial(kind, runner, tmp_path)
