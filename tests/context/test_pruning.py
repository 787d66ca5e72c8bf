"""Results leave the view when that pays, and can always be read back."""

import json

import pytest

import counterfoil
from counterfoil import CounterfoilError, Policy
from tests.support.chat import user
from tests.support.dialects import (
    HANDLE,
    arguments_in,
    image_block,
    is_stub,
    output,
    reply,
    results,
    results_in,
    step,
    stored,
    text_block,
    transitions,
)
from tests.support.providers import Bill, check, tokens

PLAIN = {"prune_over_tokens": 100, "keep_turns": 1}
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 8


def run(session, steps, **how):
    for number in range(steps):
        step(session, number, **how)
    return session.view()


def test_stale_results_become_short_stubs_that_read_back(store, start, format):
    view = run(start(format), 30)

    check(format, view)
    stubs = {number: text for number, text in enumerate(results_in(view)) if is_stub(text)}
    assert len(stubs) > 15
    assert max(stubs) < 28
    for number, stub in stubs.items():
        assert stub == f"[Stored as {HANDLE.search(stub)[0]}: 2,000 chars; use recall.]"
        assert stored(store, stub) == output(number)


def test_the_view_is_the_same_when_asked_again_and_after_a_restart(location, start, format):
    session = start(format)
    view = run(session, 30)
    position = session.position

    assert session.view() == view
    with counterfoil.open(location) as again:
        assert again.session("test").view() == view
        assert again.session("test", policy=Policy(prune=False)).view() == view
    assert session.position == position + 1  # the new policy


def test_an_observer_prunes_nothing(start):
    session = start(**PLAIN)
    for number in range(3):
        session.add(*reply(session.format, (f"c{number}", "run", {})))
        session.add(*results(session.format, (f"c{number}", output(number))))

    assert results_in(session.view(commit=False)) == [output(0), output(1), output(2)]
    assert transitions(session) == []


@pytest.mark.sqlite
@pytest.mark.parametrize(("cache_read", "most"), [(0.1, 0.4), (0.025, 0.6)])
def test_200_steps_of_500_token_results_cost_less_and_never_much_more(start, cache_read, most):
    session = start(cache_read=cache_read)
    pruned, whole, history = Bill(cache_read), Bill(cache_read), [user("Do the task.")]
    for number in range(200):
        pruned.charge(step(session, number))
        whole.charge(list(history))
        history += [entry.message for entry in session.history()[-2:]]
        assert pruned.cost <= 1.14 * whole.cost

    assert pruned.cost < most * whole.cost
    last = session.steps()[-1]
    assert last.total_cost == pytest.approx(pruned.cost, rel=0.03)
    assert last.total_unpruned_cost == pytest.approx(whole.cost, rel=0.03)


def test_nothing_is_pruned_where_the_rewrite_would_cost_more_than_it_saves(start):
    session = start()
    for number in range(20):
        step(session, number, output(number, 400))
        session.add(user(output(-number, 20_000)))
    session.view()

    assert transitions(session) == []


def test_free_cache_reads_are_never_traded_for_a_rewrite(start):
    session = start(cache_read=0)
    run(session, 30)

    assert transitions(session) == []


def test_a_file_stays_longer_than_a_commands_output(start):
    def age_when_pruned(name, arguments):
        session = start(name=name)
        step(session, 0, output(0, 20_000), arguments=arguments)
        for age in range(1, 30):
            step(session, age, "ok")
            if is_stub(results_in(session.view())[0]):
                return age
        pytest.fail("it was never pruned")

    assert age_when_pruned("command", {"command": "make test"}) == 2
    assert age_when_pruned("file", {"path": "src/app.py"}) > 5


@pytest.mark.parametrize(
    ("arguments", "content", "how"),
    [
        ({"path": "a.py"}, "changed", "repeated it"),
        ({"path": "b.py"}, output(0, 20_000), "gave the same result"),
    ],
    ids=["call", "result"],
)
def test_what_is_superseded_goes_first_and_its_stub_says_by_what(store, start, arguments, content, how):
    session = start(keep_turns=1)
    step(session, 0, output(0, 20_000), arguments={"path": "a.py"})
    step(session, 1, content, arguments=arguments)
    stub, later = results_in(session.view())

    assert f"the later call c1 {how}" in stub
    assert (stored(store, stub), later) == (output(0, 20_000), content)
    assert [made["reason"] for made in transitions(session)] == ["superseded"]


def test_the_plain_rule_takes_large_results_outside_the_last_turns(start):
    session = start(prune_over_tokens=300, keep_turns=3)
    for number, chars in enumerate([2_000, 1_000, 2_000, 2_000, 2_000, 2_000]):
        step(session, number, output(number, chars))

    assert [is_stub(text) for text in results_in(session.view())] == [True, False, True, False, False, False]


def test_a_result_that_the_model_has_not_seen_stays(start):
    view = run(start(prune_over_tokens=0, keep_turns=0), 2)

    assert [is_stub(text) for text in results_in(view)] == [True, False]


def test_a_result_stored_on_arrival_keeps_its_handle(store, start):
    session = start(**PLAIN)
    step(session, 0, output(0, 50_000))
    preview = results_in(step(session, 1))[0]
    stub = results_in(session.view())[0]

    assert len(stub) <= 200 < len(preview)
    assert HANDLE.findall(stub) == HANDLE.findall(preview)[:1]
    assert stored(store, stub) == output(0, 50_000)


def test_a_pruned_result_keeps_its_bytes_its_fields_and_its_error_mark(store, start):
    session, text = start("anthropic", **PLAIN), f"left\x00\ud83d{output(0)}"
    (message,) = results("anthropic", ("a", text))
    message["content"][0] |= {"is_error": True, "x_future": 1}
    session.add(*reply("anthropic", ("a", "run", {})), message)
    (block,) = run(session, 1)[2]["content"]

    assert (block["is_error"], block["x_future"]) == (True, 1)
    assert stored(store, block["content"]) == text


def test_the_word_that_a_call_is_unknown_is_never_pruned(start):
    def send():
        raise TimeoutError

    session = start(prune_over_tokens=0, keep_turns=0)
    session.add(*reply(session.format, ("a", "send", {})))
    session.run_pending({"send": send})

    assert "unknown" in results_in(run(session, 3))[0]


def test_a_transition_names_its_target_digest_reason_and_predecessor(start):
    session = start(archive_arguments=True, **PLAIN)
    calls = [(id, "write", {"text": output(id)}) for id in "ab"]
    session.add(*reply(session.format, *calls), *results(session.format, ("a", "ok"), ("b", "ok")))
    run(session, 1)
    first, second = session.events(kinds=["transition"])

    assert first.data["target"] == second.data["target"] == session.history()[1].position
    assert (first.data.get("previous"), second.data["previous"]) == (None, first.position)
    assert first.data["reason"] == "over_tokens"
    assert first.data["digest"] != second.data["digest"]


def test_arguments_stay_unless_the_policy_archives_them(start):
    arguments = {"text": output(0)}

    assert arguments_in(run(start(**PLAIN), 3, arguments=arguments)) == [arguments] * 3


def test_archived_arguments_stay_an_object_and_keep_what_is_short(store, start, format):
    session = start(format, archive_arguments=True, **PLAIN)
    step(session, 0, "ok", arguments={"path": "a.py", "edits": [{"new": output(0), "all": True}]})
    step(session, 1, "ok", arguments={"table": "t", "rows": list(range(2_000))})
    view = run(session, 1)
    edit, insert, _ = arguments_in(view)

    check(format, view)
    assert (edit["path"], edit["edits"][0]["all"], insert["table"]) == ("a.py", True, "t")
    assert stored(store, edit["edits"][0]["new"]) == output(0)
    assert json.loads(stored(store, insert["archived"])) == {"table": "t", "rows": list(range(2_000))}


@pytest.mark.parametrize("source", ["user", "tool"])
def test_an_old_image_is_archived_and_recalled_as_an_image(store, start, format, source):
    session, content = start(format, **PLAIN), [text_block(format, "Look."), image_block(format, PNG)]
    if source == "user":
        session.add({"role": "user", "content": content})
    else:
        step(session, 0, content)
    step(session, 1, "ok")
    (handle,) = HANDLE.findall(str(session.view()))
    assert "base64" not in str(session.view())
    assert "Look." in str(session.view())
    assert store.artifacts.read(handle) == PNG

    session.add(*reply(format, ("r", "recall", {"handle": handle})))
    session.run_pending({})
    check(format, session.view())
    assert json.dumps(image_block(format, PNG)) in json.dumps(session.view()[-1])
    assert [entry.shown for entry in session.history()] == session.view()


def test_stale_results_go_at_once_when_usage_shows_that_nothing_is_cached(start):
    def pruned_when_provider_reads(cached_tokens):
        session = start(name=f"cached {cached_tokens}")
        for number in range(6):
            session.view()
            (message,) = reply(session.format, (f"c{number}", "run", {"n": number}), text=output(0, 8_000))
            usage = {"prompt_tokens": 9_000, "prompt_tokens_details": {"cached_tokens": cached_tokens}}
            session.add(message | {"usage": usage}, *results(session.format, (f"c{number}", output(number))))
        return sum(map(is_stub, results_in(session.view())))

    assert (pruned_when_provider_reads(8_000), pruned_when_provider_reads(0)) == (0, 3)


@pytest.mark.parametrize(
    "setting",
    [
        {"cache_read": -1},
        {"cache_write": float("nan")},
        {"max_tokens": "many"},
        {"keep_turns": 1.5},
        {"thinking": "forget"},
        {"prune": "no"},
        {"summarize": "briefly"},
    ],
)
def test_a_bad_policy_is_refused_by_the_name_of_its_setting(setting):
    with pytest.raises(CounterfoilError, match=next(iter(setting))) as refusal:
        Policy(**setting)
    assert refusal.value.code == "bad_policy"


def test_a_pruned_preview_gives_the_whole_size_or_is_kept_itself_if_the_whole_is_gone(store, start):
    session = start(**PLAIN)
    step(session, 0, output(0, 60_000))
    step(session, 1, output(1, 60_000))
    preview = results_in(session.view())[1]
    store.artifacts.delete(HANDLE.search(preview)[0])
    step(session, 2)

    kept, deleted, _ = results_in(session.view())
    assert "60,000 chars" in kept
    assert stored(store, deleted) == preview


def test_archived_arguments_are_strict_json_whatever_numbers_they_held(store, start):
    session, written = start(**PLAIN, archive_arguments=True), f'{{"n": 1e400, "text": "{"x" * 900}"}}'
    call = {"id": "a", "type": "function", "function": {"name": "run", "arguments": written}}
    session.add({"role": "assistant", "content": "", "tool_calls": [call]})
    session.add(*results("openai-chat", ("a", "Done.")))
    step(session, 1)

    archived = arguments_in(session.view())[0]
    assert list(archived) == ["archived"]
    assert stored(store, archived["archived"]) == written


def test_the_output_of_the_providers_shell_is_pruned_in_place(store, start):
    session, outcome = start("openai-responses", **PLAIN), {"type": "exit", "exit_code": 1}
    printed = {"stdout": output(0), "stderr": output(1), "outcome": outcome}
    session.add(
        {"type": "shell_call", "call_id": "a", "action": {"commands": ["make"]}},
        {"type": "shell_call_output", "call_id": "a", "output": [printed]},
    )
    assert step(session, 1)[2]["output"] == [printed]

    (shown,) = session.view()[2]["output"]
    assert shown | {name: stored(store, shown[name]) for name in ("stdout", "stderr")} == printed


def test_a_large_output_of_the_providers_shell_is_first_shown_as_a_preview(store, start):
    session = start("openai-responses", prune=False)
    session.add(
        {"type": "local_shell_call", "call_id": "a", "action": {"command": ["make"]}},
        {"type": "local_shell_call_output", "id": "a", "output": output(0, 60_000)},
    )

    shown = session.view()[2]["output"]
    assert len(shown) <= 4_000
    assert "output 0, line 1\n" in shown
    assert stored(store, shown) == output(0, 60_000)


@pytest.mark.sqlite
def test_one_stray_cache_miss_does_not_start_a_rewrite_at_every_step(start):
    session, bill, sent = start(), Bill(0.1), []
    for number in range(60):
        view = session.view()
        bill.charge(view)
        hit = max((tokens(old) for old in sent if view[: len(old)] == old), default=0)
        cached = {"cached_tokens": 0 if number == 10 else round(hit)}
        usage = {"prompt_tokens": round(tokens(view)), "prompt_tokens_details": cached}
        (message,) = reply("openai-chat", (f"c{number}", "run", {"n": number}), text=output(number, 600))
        session.add(message | {"usage": usage}, *results("openai-chat", (f"c{number}", output(number))))
        sent.append(view)

    assert bill.cost < session.steps()[-1].total_unpruned_cost
