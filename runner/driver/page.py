"""Gathering what a run's page shows."""

from html import escape

from runner.driver.project import Project
from runner.engine.run import Run
from runner.engine.summary import summarise
from runner.store.home import RunFolder
from runner.system.masker import Masker
from runner.views.closing import closing_text


async def build_page(project: Project, run: Run, folder: RunFolder, masker: Masker) -> str:
    text = masker.text(closing_text(summarise(run)))
    return f'<!doctype html><meta charset="utf-8"><title>Baton</title><pre>{escape(text)}</pre>\n'
