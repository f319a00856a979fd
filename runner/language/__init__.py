"""The workflow language: turns YAML files into checked workflows that a run can pin.

Start at `pull`, the entry point. A file goes through these modules, in order:

1. `folder` reads the Baton folder, and `yaml_reader` parses a file, keeping line numbers.
2. `validation` checks its keys against `shapes`, whose value types are in `fields`.
3. `compiler` builds a `draft`, using `actions`, `expressions`, `templates`, `types` and `graph`.
4. `key_rules`, `template_checks` and `expression_checks` check the draft by itself.
5. `versions` checks it against the workflows that it calls, adds `default_workspace` and
   `agent_checks`, and falls back to the last valid version if there are errors.
6. `pinned` adds the files that `config` reads. The result is `definition.Definitions`.

Each stage appends `diagnostics` to a list named `found`, so that all errors show at once.
"""
