"""A run as terminal text, Markdown, Mermaid and HTML."""
