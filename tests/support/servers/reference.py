"""A server on the official SDK with the tools, prompts and resources that the conformance suite asks for.

It serves HTTP on loopback, and prints the URL. Each connection to the Unix socket that its argument names is
served as stdio would be, which spares the tests a new interpreter for every session.
"""

import socket
import sys
import warnings
from contextlib import suppress

import anyio
import mcp.types as types
import uvicorn
from mcp import MCPError
from mcp.server import subscriptions
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

warnings.simplefilter("ignore")  # the suite asks for features that the newest revision retires
bus = subscriptions.InMemorySubscriptionBus()


def text(words):
    return {"type": "text", "text": words}


def form(**properties):
    return {"type": "object", "properties": properties}


def options(*names):
    return [{"const": name, "title": name.title()} for name in names]


STRING = {"type": "string"}
IMAGE = {"type": "image", "mimeType": "image/png", "data": "iVBORw0KGgo="}
RESOURCE = {
    "type": "resource",
    "resource": {"uri": "test://embedded", "mimeType": "text/plain", "text": "In."},
}
CONTENTS = {
    "test_simple_text": [text("Some text.")],
    "test_image_content": [IMAGE],
    "test_audio_content": [{"type": "audio", "mimeType": "audio/wav", "data": "UklGRg=="}],
    "test_embedded_resource": [RESOURCE],
    "test_multiple_content_types": [text("Three kinds."), IMAGE, RESOURCE],
    "test_error_handling": [text("It failed.")],
    "test_custom_headers": [text("Routed.")],
}
FORMS = {
    "test_elicitation": form(username=STRING, email=STRING),
    "test_elicitation_sep1034_defaults": form(
        name=STRING | {"default": "John Doe"},
        age={"type": "integer", "default": 30},
        score={"type": "number", "default": 95.5},
        status=STRING | {"enum": ["active", "inactive", "pending"], "default": "active"},
        verified={"type": "boolean", "default": True},
    ),
    "test_elicitation_sep1330_enums": form(
        untitledSingle=STRING | {"enum": ["option1", "option2"]},
        titledSingle=STRING | {"oneOf": options("value1", "value2")},
        legacyEnum=STRING | {"enum": ["opt1", "opt2"], "enumNames": ["One", "Two"]},
        untitledMulti={"type": "array", "items": STRING | {"enum": ["option1", "option2"]}},
        titledMulti={"type": "array", "items": {"anyOf": options("value1", "value2")}},
    ),
}
RICH_SCHEMA = form(address={"$ref": "#/$defs/address"}, contactMethod=STRING, phone=STRING, email=STRING) | {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "$defs": {"address": form(street=STRING) | {"$anchor": "addressDef"}},
    "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
    "if": {"properties": {"contactMethod": {"const": "phone"}}},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
    "additionalProperties": False,
}
SAMPLE = {"messages": [{"role": "user", "content": text("Say hello.")}], "maxTokens": 100}
ELICIT = {"method": "elicitation/create", "params": {"message": "Who?", "requestedSchema": form(name=STRING)}}
SAMPLING, ROOTS = (
    {"method": "sampling/createMessage", "params": SAMPLE},
    {"method": "roots/list", "params": {}},
)
# The questions of each round.
ROUNDS = {
    "test_streaming_elicitation": [{"user_name": ELICIT}],
    "test_input_required_result_elicitation": [{"user_name": ELICIT}],
    "test_input_required_result_sampling": [{"capital_question": SAMPLING}],
    "test_input_required_result_capabilities": [{"capital_question": SAMPLING}],
    "test_input_required_result_list_roots": [{"client_roots": ROOTS}],
    "test_input_required_result_request_state": [{"confirm": ELICIT}],
    "test_input_required_result_tampered_state": [{"confirm": ELICIT}],
    "test_input_required_result_multiple_inputs": [
        {"user_name": ELICIT, "greeting": SAMPLING, "client_roots": ROOTS}
    ],
    "test_input_required_result_multi_round": [{"step1": ELICIT}, {"step2": ELICIT}],
}
ACTIONS = ["test_tool_with_logging", "test_logging_tool", "test_tool_with_progress", "test_sampling"]
CHANGES = {
    "test_trigger_tool_change": subscriptions.ToolsListChanged(),
    "test_trigger_prompt_change": subscriptions.PromptsListChanged(),
}
PROMPTS = {
    "test_simple_prompt": text("A prompt."),
    "test_prompt_with_arguments": None,
    "test_prompt_with_embedded_resource": RESOURCE,
    "test_prompt_with_image": IMAGE,
    "test_input_required_result_prompt": text("Answered."),
}


def next_round(rounds, params):
    """The result that asks what is still unanswered, if anything is."""
    if (state := params.request_state or "0") not in map(str, range(len(rounds))):
        raise MCPError(types.INVALID_PARAMS, "The state was altered.")
    number = int(state) + (rounds[int(state)].keys() <= (params.input_responses or {}).keys())
    if number < len(rounds):
        return types.InputRequiredResult(input_requests=rounds[number], request_state=str(number))
    return None


async def act(context, name):
    session, related = context.session, {"related_request_id": context.request_id}
    if name in FORMS:
        return str(await session.elicit_form("Fill this in.", FORMS[name], **related))
    if name == "test_sampling":
        messages = [types.SamplingMessage(**each) for each in SAMPLE["messages"]]
        return str(await session.create_message(messages, max_tokens=100, **related))
    if name in CHANGES:
        await bus.publish(CHANGES[name])
    elif name in ACTIONS:
        for progress in (0, 50, 100):
            await session.report_progress(progress, 100)
            await session.send_log_message("info", f"At {progress}.", **related)
            await anyio.sleep(0.02)
    elif name == "test_missing_capability":
        needed = {"requiredCapabilities": {"sampling": {}}}
        raise MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, "It needs sampling.", needed)
    elif name not in ROUNDS:
        raise MCPError(types.INVALID_PARAMS, "There is no such tool.")
    return "state-ok"


async def call_tool(context, params):
    if params.name in ROUNDS and (question := next_round(ROUNDS[params.name], params)):
        return question
    content = CONTENTS.get(params.name) or [text(await act(context, params.name))]
    return types.CallToolResult(content=content, is_error=params.name == "test_error_handling")


async def get_prompt(context, params):
    if "input_required" in params.name and (question := next_round([{"user_context": ELICIT}], params)):
        return question
    content = PROMPTS[params.name] or text(str(params.arguments))
    return types.GetPromptResult(messages=[{"role": "user", "content": content}])


async def read_resource(context, params):
    if not params.uri.startswith(("test://static-", "test://template/")):
        raise MCPError(types.INVALID_PARAMS, "There is no such resource.", {"uri": params.uri})
    body = {"blob": IMAGE["data"]} if "binary" in params.uri else {"text": f"This is {params.uri}."}
    return types.ReadResourceResult(contents=[{"uri": params.uri, "mimeType": "text/plain", **body}])


def always(result):
    async def handler(context, params):
        return result

    return handler


def described(names, **more):
    return [{"name": name, "description": f"For {name}.", **more} for name in names]


tools = described(
    [*CONTENTS, *FORMS, *ROUNDS, *ACTIONS, *CHANGES, "test_missing_capability"], inputSchema=form()
)
tools[len(CONTENTS) - 1]["inputSchema"] = form(region=STRING | {"x-mcp-header": "Region"})
tools += described(["json_schema_2020_12_tool"], inputSchema=RICH_SCHEMA)
server = Server(
    "reference",
    version="1",
    on_list_tools=always(types.ListToolsResult(tools=tools)),
    on_call_tool=call_tool,
    on_list_prompts=always(types.ListPromptsResult(prompts=described(PROMPTS))),
    on_get_prompt=get_prompt,
    on_list_resources=always(
        types.ListResourcesResult(resources=described(["text"], uri="test://static-text"))
    ),
    on_list_resource_templates=always(types.ListResourceTemplatesResult(resource_templates=[])),
    on_read_resource=read_resource,
    on_subscribe_resource=always(types.EmptyResult()),
    on_unsubscribe_resource=always(types.EmptyResult()),
    on_set_logging_level=always(types.EmptyResult()),
    on_completion=always(types.CompleteResult(completion={"values": []})),
    on_subscriptions_listen=subscriptions.ListenHandler(bus),
)


async def serve_as_stdio(connection):
    with (
        suppress(Exception),
        connection,
        connection.makefile("r") as reads,
        connection.makefile("w") as writes,
    ):
        async with stdio_server(anyio.wrap_file(reads), anyio.wrap_file(writes)) as streams:
            await server.run(*streams, server.create_initialization_options())


async def main():
    anyio.to_thread.current_default_thread_limiter().total_tokens = 1_000
    http, local = (
        socket.create_server(("127.0.0.1", 0)),
        socket.create_server(sys.argv[1], family=socket.AF_UNIX),
    )
    config = uvicorn.Config(server.streamable_http_app(), log_level="critical", timeout_graceful_shutdown=1)
    print(f"http://127.0.0.1:{http.getsockname()[1]}/mcp", file=sys.stderr, flush=True)
    async with anyio.create_task_group() as group:
        group.start_soon(uvicorn.Server(config).serve, [http])
        while True:
            await anyio.wait_readable(local)
            group.start_soon(serve_as_stdio, local.accept()[0])


anyio.run(main)
