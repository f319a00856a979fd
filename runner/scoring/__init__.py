"""Judges a run's successful passes with its scorers. Import it only for a run that has any.

A driver judges after its last step, delivery and push, so that a judge competes with none of them.
The check and the judge are each the only step of a *side run*, which is never stored: the engine
holds it to its budget, timeout and sandbox as it does any step, and nothing but a `Score` reaches
the real run. That is recorded as `unfinished` before a model is asked, so none is asked twice.
"""
