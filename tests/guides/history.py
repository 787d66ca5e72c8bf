"""Made-up logs of Claude Code, as a reader has them from before they met Counterfoil."""

from datetime import datetime, timedelta

from tests.support import logs

_FIXED_START_TOKENS = 19_000


class Conversation:
    def __init__(self, project, id, day, model):
        self.fields = {"sessionId": id, "cwd": str(project), "gitBranch": "main"}
        self.model, self.at = model, datetime.fromisoformat(f"{day}T14:00:00")
        self.records, self.cached, self.new = [], 0, _FIXED_START_TOKENS

    def asks(self, prompt):
        self._add(logs.claude_user(prompt))

    def pauses(self):
        self.at += timedelta(minutes=50)
        self.cached, self.new = 0, self.cached + self.new

    def says(self, block):
        record = logs.claude_reply(f"msg_{self.fields['sessionId'][:8]}{len(self.records)}", block)
        usage = {"cache_read_input_tokens": self.cached, "cache_creation_input_tokens": self.new}
        record["message"] |= {"model": self.model, "usage": usage | {"input_tokens": 3, "output_tokens": 180}}
        self._add(record)
        self.cached, self.new = self.cached + self.new, 180

    def calls(self, tool, result, **arguments):
        id = f"toolu_{len(self.records)}"
        self.says(logs.use(id, tool, **arguments))
        self._add(logs.claude_user([logs.outcome(id, result)]))
        self.new += len(result) // 3

    def _add(self, record):
        self.at += timedelta(seconds=20)
        self.records.append(record | self.fields | {"timestamp": f"{self.at.isoformat()}Z"})

    def save(self, home):
        logs.saved(home / f".claude/projects/shop/{self.fields['sessionId']}.jsonl", *self.records)


def leave_logs(home, project):
    flaky = Conversation(project, "5d0c2f1e-8b7a-4c39-9e51-0a6f3b2d7c84", "2026-11-18", "claude-opus-4-5")
    flaky.asks("Why does CI fail on Mondays?")
    test = "yesterday = today() - timedelta(days=1)"
    flaky.calls("Read", test, file_path=f"{project}/tests/test_checkout.py")
    flaky.says(logs.text("The checkout test is flaky because it assumes that yesterday was a working day."))

    deploy = Conversation(project, "a41b77c0-2d15-4e8f-b3a6-91c07e5d2f18", "2026-11-20", "claude-sonnet-4-5")
    deploy.asks("Find out why the deploy is slow.")
    deploy.calls("Bash", "REGION=eu\nPAY_KEY=sk-made-up-9Zq7Kx2L", command="env")
    build = "".join(f"Layer {n} is not cached, so it is built again.\n" for n in range(450))
    deploy.calls("Bash", build, command="make image")
    for part in range(24):
        if part == 16:
            deploy.pauses()
        deploy.calls("Read", f"RUN install part {part}\n" * 90, file_path=f"{project}/deploy/{part}.docker")
    deploy.says(logs.text("Every layer is built again, since the first one copies the whole project."))

    flaky.save(home)
    deploy.save(home)
