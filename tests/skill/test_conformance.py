import pytest

from tests.rigs.baton import Baton


@pytest.mark.slow
def test_the_sessions_driver_passes_and_declines_only_what_it_does_not_declare(tmp_path):
    done = Baton(tmp_path)("conformance", "--json", "--", "baton", "turn", "next")
    results = {each["scenario"]: each["result"] for each in done.data["scenarios"]}
    assert done.data["passed"], done.data
    declined = [name for name, result in results.items() if result != "passed"]
    assert declined == ["keys", "tokens", "cost", "read", "post"]
