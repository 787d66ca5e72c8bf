r"""A support agent as a web service, with streaming, approvals, labels and telemetry.

    pip install ".[pydantic-ai,otel,postgres]" fastapi openai
    export OPENAI_API_KEY=... SUPPORT_STAFF_PASSWORD=...
    export COUNTERFOIL_STORE=./support-store                   # or postgresql://...
    export OTEL_EXPORTER_OTLP_ENDPOINT=http://localhost:4318   # if you have a collector
    uvicorn examples.support_agent.app:app --workers 2

    curl -N localhost:8000/chats/1/messages -H 'X-Customer: ann' -H 'Idempotency-Key: m1' \
        --json '{"text": "My kettle, order 7, leaks. Please refund it."}'
    curl -u bo localhost:8000/approvals
    curl -u bo localhost:8000/approvals/CALL --json '{"granted": true}'
    curl localhost:8000/chats/1/messages -H 'X-Customer: ann'

Staff can also approve calls, and settle unknown ones, at /inspector. Both logins here are stand-ins.
"""

import asyncio
import hashlib
import logging
import os
import secrets
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Annotated

from fastapi import Body, Depends, FastAPI, Header, HTTPException, Request
from fastapi.responses import JSONResponse, Response
from fastapi.security import HTTPBasic
from fastapi.sse import EventSourceResponse, ServerSentEvent
from pydantic_ai import InstrumentationSettings

import counterfoil
import counterfoil.inspector
import counterfoil.telemetry
from counterfoil import Call, Caller, CounterfoilError, Suspend, aio

from .agent import POLICY, agent, answer

STAFF_PASSWORD = os.environ["SUPPORT_STAFF_PASSWORD"]
# A chat that is unfinished and has been still for this long is taken to have lost its worker.
STALLED_AFTER = timedelta(seconds=float(os.environ.get("SUPPORT_STALLED_SECONDS", 120)))
OURS = {"service": "support"}
HTTP_STATUS = {"not_found": 404, "already_decided": 409, "not_awaiting_approval": 409, "invalid_input": 422}

log = logging.getLogger(__name__)
store = aio.Store(counterfoil.open())
runs: set[asyncio.Task[None]] = set()

counterfoil.telemetry.instrument()
agent.instrument = InstrumentationSettings(include_content=False)


def start(run: Coroutine[None, None, None]) -> None:
    """A run outlives its request, so that a client who hangs up does not cut a refund off."""
    runs.add(task := asyncio.create_task(run))
    task.add_done_callback(runs.discard)


async def resume(name: str) -> None:
    try:
        with suppress(Suspend):
            await answer(await store.session(name, policy=POLICY, create=False))
    except Exception:
        log.exception("The chat %s could not be resumed. It will be tried again.", name)


async def resume_stalled_chats() -> None:
    """Those whose worker died, and those whose refund was decided in the inspector or by a command."""
    while True:
        try:
            for chat in await store.unfinished(labels=OURS, waiting=False):
                if datetime.now(UTC) - chat.updated >= STALLED_AFTER:
                    start(resume(chat.name))
        except CounterfoilError:
            log.exception("The unfinished chats could not be listed.")
        await asyncio.sleep(60)


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with store:
        sweeping = asyncio.create_task(resume_stalled_chats())
        yield
        sweeping.cancel()
        await asyncio.gather(*runs)  # so that a deploy leaves no call unknown


app = FastAPI(title="Support", lifespan=lifespan, telemetry={"auto_configure": True})


@app.exception_handler(CounterfoilError)
async def refused(_: Request, error: CounterfoilError) -> Response:
    if error.code not in HTTP_STATUS:
        raise error  # its message is for the log, and may name the database
    return JSONResponse({"code": error.code, "detail": error.message}, HTTP_STATUS[error.code])


# Customers


def customer(x_customer: Annotated[str, Header(min_length=1, max_length=100)]) -> str:
    """Put your own login here. This one trusts a header."""
    return x_customer


Customer = Annotated[str, Depends(customer)]


def session_name(customer: str, chat: int) -> str:
    """A name shows in traces and outlasts a deletion in the audit log, so only the label says whose it is."""
    return hashlib.sha256(f"{chat}:{customer}".encode()).hexdigest()[:32]


@app.post("/chats/{chat}/messages", response_class=EventSourceResponse)
async def send_message(
    chat: int,
    text: Annotated[str, Body(embed=True, min_length=1, max_length=10_000)],
    idempotency_key: Annotated[str, Header(min_length=1)],
    customer: Customer,
) -> AsyncIterator[ServerSentEvent]:
    """Streams `text` events, and ends with `waiting`, `failed`, or an `answer` that replaces the text."""
    events: asyncio.Queue[ServerSentEvent] = asyncio.Queue()

    def send(event: str, data: str) -> None:
        events.put_nowait(ServerSentEvent(event=event, data=data))

    async def run() -> None:
        try:
            labels = {**OURS, "customer": customer}
            session = await store.session(session_name(customer, chat), policy=POLICY, labels=labels)
            send("answer", await answer(session, text, key=idempotency_key, on_text=partial(send, "text")))
        except Suspend:
            send("waiting", "Our staff are looking at your refund.")
        except Exception:
            log.exception("A message could not be answered.")
            send("failed", "Something went wrong. Please send your message again.")

    start(run())
    while (event := await events.get()).event == "text":
        yield event
    yield event


@app.get("/chats/{chat}/messages")
async def read_messages(chat: int, customer: Customer) -> list[dict[str, str]]:
    session = await store.session(session_name(customer, chat), create=False)
    return [
        {"role": message["role"], "text": text}
        for entry in await session.history()
        if (message := entry.message) and message["role"] in ("user", "assistant")
        if isinstance(text := message.get("content"), str) and text and not text.startswith("[Counterfoil]")
    ]


@app.delete("/chats", status_code=204)
async def forget_me(customer: Customer) -> None:
    report = await store.delete(labels={**OURS, "customer": customer})
    if report.busy:
        raise HTTPException(409, "A refund is under way. Please try again in a minute.")


# Staff


async def staff(request: Request) -> str:
    """Put your own login here. This one takes any name, with one shared password."""
    login = await HTTPBasic()(request)
    if not login or not secrets.compare_digest(login.password.encode(), STAFF_PASSWORD.encode()):
        raise HTTPException(401, headers={"WWW-Authenticate": "Basic"})
    return login.username


Staff = Annotated[str, Depends(staff)]


@app.get("/approvals")
async def list_approvals(_: Staff) -> list[Call]:
    return await store.calls(status="awaiting_approval", labels=OURS)


@app.post("/approvals/{key}")
async def decide(
    key: str, granted: Annotated[bool, Body()], name: Staff, note: Annotated[str | None, Body()] = None
) -> Call:
    """Of two people who decide at once, the second gets 409 and is told what the first decided."""
    call = await store.approve(key, granted=granted, by=name, note=note)
    start(resume(call.session))
    return call


async def inspector_login(request: Request) -> Caller | Response:
    try:
        return Caller(name=await staff(request), role="owner", tenant=store.tenant)
    except HTTPException as refusal:
        return Response(status_code=refusal.status_code, headers=refusal.headers)


app.mount("/inspector", counterfoil.inspector.app(store, authenticate=inspector_login))
