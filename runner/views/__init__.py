"""Renders a run as terminal text, Markdown, Mermaid and HTML.

Start at progress.py (output during a run), summary_text.py (output after it), markdown.py (the job
summary and comments) or page.py (the HTML page).
"""
