"""The baseline for start-up time: import the core libraries, and build 20 models of 8 fields."""

import argparse  # noqa: F401
import asyncio  # noqa: F401
import json  # noqa: F401
import sqlite3  # noqa: F401

from pydantic import BaseModel
from yaml import CSafeLoader  # noqa: F401

for _ in range(20):

    class Model(BaseModel):
        name: str
        text: str | None = None
        count: int = 0
        share: float = 0.0
        enabled: bool = False
        needs: list[str] = []
        env: dict[str, str] = {}
        limit: int | None = None
