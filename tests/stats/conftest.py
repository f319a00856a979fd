from tests.ci.conftest import _no_api_pauses, pipeline  # noqa: F401
from tests.views.test_page import browser  # noqa: F401
from tests.waiting.conftest import following  # noqa: F401
