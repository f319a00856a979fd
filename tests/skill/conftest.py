from tests.driver.conftest import project  # noqa: F401
