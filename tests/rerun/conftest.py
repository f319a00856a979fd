from tests.ci.conftest import _no_api_pauses, pipeline  # noqa: F401
from tests.driver.conftest import project  # noqa: F401
