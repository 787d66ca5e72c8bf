"""A kill in the middle of a call repeats nothing."""

from pathlib import Path

from counterfoil import Session
from counterfoil.cli.demo._stage import Stage, await_kill


def play(stage: Stage) -> None:
    session = stage.new_session("kill")
    effects = stage.directory / "effects.txt"
    stage.tell("An agent refunds an order and emails the customer. It is killed just as the email goes out.")
    stage.agent(handle_the_refund, session, str(effects), "until killed")

    stage.tell("The same program runs again from the top. Its two calls answer:")
    refund, email = stage.agent(handle_the_refund, session, str(effects), "to the end")
    stage.quote(f"refund: {refund['text']}\nsend_email: {email['text']}")
    stage.confirm(refund["replayed"], "The refund was replayed from the record.")
    stage.confirm(email["status"] == "unknown", "The email was held back as unknown, not sent again.")

    stage.tell("The owner finds the email in the outbox and resolves the call. The program runs once more.")
    stage.store.session(session).resolve(email["id"], happened=True, result="Sent.")
    results = stage.agent(handle_the_refund, session, str(effects), "to the end")
    stage.confirm(all(result["status"] == "completed" for result in results), "Both calls are completed.")
    stage.confirm(effects.read_text().split() == ["refund", "email"], "Three runs: one refund, one email.")


def handle_the_refund(session: Session, effects: str, how_far: str) -> list[dict[str, object]]:
    def record(effect: str) -> None:
        with Path(effects).open("a") as file:
            print(effect, file=file)

    def refund(order: int) -> str:
        record("refund")
        return f"Refunded order {order}."

    def send_email(to: str) -> str:
        record("email")
        if how_far == "until killed":
            await_kill()
        return f"Sent to {to}."

    results = [
        session.call("refund", refund, {"order": 42000}, id="step-1"),
        session.call("send_email", send_email, {"to": "customer@example.com"}, id="step-2"),
    ]
    return [{"id": r.id, "status": r.status, "replayed": r.replayed, "text": r.text} for r in results]
