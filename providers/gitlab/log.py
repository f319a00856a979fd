"""The job log format of GitLab CI: groups as collapsible sections."""

from providers.log import Log


class GitLabLog(Log):
    def _group_start(self, title: str) -> str:
        return f"{self._marker('start')}[collapsed=true]\r\x1b[0K{title}\n"

    def _group_end(self) -> str:
        return f"{self._marker('end')}\r\x1b[0K\n"

    def _marker(self, edge: str) -> str:
        return f"\x1b[0Ksection_{edge}:{int(self._clock())}:baton_{self._groups}"
