"""Do in the parent what each fork of Baton would do on first use. That is half of a short job."""

import os
import pickle
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from importlib import import_module
from itertools import islice
from pkgutil import walk_packages
from tempfile import TemporaryFile
from unittest.mock import patch

import jinja2

import providers
import runner
from runner.engine import history
from runner.language import config_shapes, shapes, validation

IMPORTED_LATE = ("cryptography.fernet", "genai_prices.data", "gitlab.v4.objects", "keyring")


@cache
def warm_up() -> None:
    """Import every module, and build the validators."""
    re._MAXCACHE = 10_000  # With 512, patterns that forks need would be dropped.
    for package in providers, runner:
        for module in walk_packages(package.__path__, f"{package.__name__}."):
            if not module.name.endswith("__main__"):
                import_module(module.name)
    for name in IMPORTED_LATE:
        import_module(name)
    of_config = (each for name, each in vars(config_shapes).items() if name.endswith("File"))
    for shape in shapes.File, shapes.Inline, shapes.step_shape(), *of_config:
        for key in shape.__annotations__:
            validation._adapter(shape, key)
    history._event_reader()
    history._header_reader()


def caching_templates(folder):
    """Return a patch that keeps the page's compiled templates in `folder`, for later forks."""
    compiled = jinja2.FileSystemBytecodeCache(str(folder))
    return patch("jinja2.Environment", partial(jinja2.Environment, bytecode_cache=compiled))


@contextmanager
def preloading() -> Iterator[Callable[[], None]]:
    """Yield a function for the fork to call last. On exit, compile the fork's patterns."""
    warm_up()
    compiled = getattr(re, "_cache", {})
    known = len(compiled)
    with TemporaryFile() as file:

        def record() -> None:
            newest = islice(reversed(compiled), max(len(compiled) - known, 0))
            patterns = [key[1:] for key in newest]
            os.pwrite(file.fileno(), pickle.dumps(patterns), 0)

        yield record
        if recorded := file.read():
            for pattern, flags in pickle.loads(recorded):
                re.compile(pattern, flags)
