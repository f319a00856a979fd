"""Read Baton's folder at a commit, with the files outside it that its workflows can use."""

from runner.git.objects import read_linked_files
from runner.language import root_files
from runner.language.folder import Folder, folder_of
from runner.workspace.repository import Repository


async def folder_at(repository: Repository, commit: str, name: str) -> Folder:
    await repository.fetch_missing(commit)
    paths = [root_files.MCP_SERVERS[1:], root_files.AGENTS[1:]]
    outside = await read_linked_files(repository.git, commit, paths, root_files.MAX_DEPTH)
    folder = folder_of(await repository.files_at(commit, name), name)
    return folder._replace(outside=root_files.root_files_of(outside))
