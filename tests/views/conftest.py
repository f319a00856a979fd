from tests.ci.conftest import pipeline  # noqa: F401
from tests.driver.conftest import project  # noqa: F401
