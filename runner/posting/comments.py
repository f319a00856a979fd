"""The keys `comment` and `replies`."""

from collections import Counter
from functools import partial

from providers.errors import ProviderError
from providers.forge import Forge
from providers.job import Thread
from providers.markers import read_markers
from providers.threads import ReviewThread, ThreadComment
from runner.posting.context import PlannedWrite, Posted, Posting, create_once, marked, named, own
from runner.posting.values import CommentPost, ReplyPost
from runner.posting.waits import feedback_wait, threads_asked
from runner.project.forge_client import thread_of


async def plan_comment(posting: Posting, thread: Thread, post: CommentPost) -> PlannedWrite:
    name, text = posting.name("comment", *thread), posting.render(post.body)
    body, earlier = partial(marked, text, name), None
    is_answer = thread == thread_of(posting.run) and not post.update
    is_answer = is_answer and not feedback_wait(posting.run, posting.node)  # it answers that
    asked = posting.run.header["origin"].get("review_comment") if is_answer else None
    if post.update:
        body = partial(marked, text, name, ("step", posting.step_name))
        listed = await posting.call(lambda api: own(api, api.reader.comments(thread)))
        if not named(name, listed):
            earlier = next((each for each in listed if _is_updatable(posting, name, each)), None)

    def send(api: Forge) -> Posted:
        if earlier:
            api.writer.edit_comment(thread, earlier.id, body(replaces=earlier.body))
        elif asked and (reply := _answer_once(api, thread, asked, name, body())):
            return Posted(reply.url)
        return Posted((earlier or comment_once(api, thread, name, body())).url)

    return PlannedWrite([] if earlier else [name], partial(posting.call, send))


def comment_once(api: Forge, thread: Thread, name: str, body: str) -> ThreadComment:
    return create_once(
        api,
        lambda: named(name, own(api, api.reader.comments(thread))),
        lambda: api.writer.create_comment(thread, body),
        lambda extra: api.writer.delete_comment(thread, extra.id),
    )


def _answer_once(
    api: Forge, thread: Thread, asked: int, name: str, body: str
) -> ThreadComment | None:
    """Reply in the review thread that has the comment `asked`. Return None if that is gone."""

    def find_thread() -> ReviewThread | None:
        for each in api.reader.review_threads(thread.number):
            if any(c.id == asked for c in each.comments) or named(name, own(api, each.comments)):
                return each
        return None

    if not (found := find_thread()):
        return None
    try:
        return _reply_once(api, thread.number, found, name, body)
    except ProviderError:
        if find_thread():
            raise
        return None


def _is_updatable(posting: Posting, name: str, comment: ThreadComment) -> bool:
    """Whether it is this step's, and not one that another of its items wrote in this run."""
    latest = read_markers("post", comment.body)[0]
    is_this_run = latest.startswith(f"{posting.run.id}.")
    is_siblings = is_this_run and latest.rpartition(".")[0] != name.rpartition(".")[0]
    return posting.step_name in read_markers("step", comment.body) and not is_siblings


async def plan_replies(posting: Posting, number: int, posts: list[ReplyPost]) -> PlannedWrite:
    def read(api: Forge) -> tuple[dict[str, ReviewThread], set[str]]:
        threads = {each.id: each for each in api.reader.review_threads(number)}
        return threads, {id for id, each in threads.items() if own(api, each.comments[:1])}

    threads, own_threads = await posting.call(read)
    replies: list[tuple[ReviewThread, str, str]] = []
    resolved: dict[str, ReviewThread] = {}
    counts = Counter[str]()
    for index, post in enumerate(posts):
        if not (thread := threads.get(post.thread)):
            posting.warn(f"replies[{index}] was left out: this pull request has no such thread.")
            continue
        if post.body:
            counts[thread.id] += 1
            name = posting.name("reply", number, thread.id, counts[thread.id])
            replies.append((thread, name, marked(posting.render(post.body), name)))
        if post.resolve and thread.id not in own_threads:
            posting.warn(f"the thread of replies[{index}] stays open: Baton did not start it.")
        elif post.resolve:
            resolved[thread.id] = thread

    def send(api: Forge) -> Posted:
        urls = [_reply_once(api, number, *reply).url for reply in replies]
        for each in resolved.values():
            if not each.resolved:
                api.writer.resolve(number, each)
            urls.append(each.comments[0].url)
        return Posted(next(iter(urls), None))

    free = [posting.name("reply", number, id, 1) for id in threads_asked(posting.run, posting.node)]
    return PlannedWrite([name for _, name, _ in replies], partial(posting.call, send), free)


def _reply_once(
    api: Forge, number: int, thread: ReviewThread, name: str, body: str
) -> ThreadComment:
    def find() -> list[ThreadComment]:
        now = next((e for e in api.reader.review_threads(number) if e.id == thread.id), thread)
        return named(name, own(api, now.comments))

    return create_once(
        api,
        find,
        lambda: api.writer.create_reply(number, thread, body),
        lambda extra: api.writer.delete_inline_comment(number, thread, extra.id),
    )
