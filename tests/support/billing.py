"""Sessions whose requests have a day, a model and a price."""

from datetime import date, datetime, time, timedelta

from tests.support import logs

SONNET, OPUS = "claude-sonnet-4-5", "claude-opus-4-5"


def bill(store, name, project, *requests, title=None):
    """Import a log of Claude Code. Each request is its age in days, a model and its output tokens."""
    records = []
    for number, (days, model, tokens) in enumerate(requests):
        noon = datetime.combine(date.today() - timedelta(days=days), time(12)).astimezone()
        prompt, reply = (
            logs.claude_user(title or name),
            logs.claude_reply(f"{name}-{number}", logs.text("Done.")),
        )
        reply["message"] |= {"model": model, "usage": {"input_tokens": 0, "output_tokens": tokens}}
        records += [record | {"timestamp": noon.isoformat()} for record in (prompt, reply)]
    logs.imported(store, logs.lines(*records), name=name)
    return store.session(name, labels={"project": project})
