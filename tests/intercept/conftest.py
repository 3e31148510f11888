from functools import cached_property

import anthropic
import openai
import pytest

from support import Http, in_case, in_turn, write_first_format


class App:
    """An app's SDK clients. Each is built on first use, once the run has set the variables that it reads."""

    def __init__(self, gateway):
        self.gateway = gateway

    @cached_property
    def openai(self):
        return on_loopback(openai.OpenAI(timeout=20))

    @cached_property
    def anthropic(self):
        return on_loopback(anthropic.Anthropic(timeout=20))

    def run(self, work, **options):
        """Run `work()` as the target of an intercepted case."""
        try:
            return in_case(lambda chat: work(), intercept=True, **options)
        finally:
            self.close()

    def live(self, body, work):
        """Run `work()` against a gateway that answers with this body, and give what it returned."""
        self.gateway.respond = in_turn(Http(200, body))
        return self.run(work, live=True).value

    def replayed(self, api, body, work, **params):
        """Give what `work()` makes of this body, which an earlier release recorded whole even for a stream."""
        request = {"model": "mini", "api": api, "params": params}
        write_first_format("old.jsonl", "app", request, {"ok": True, "body": "a", "whole": body})
        return self.run(work, recording="old.jsonl")

    def close(self):
        for name in ("openai", "anthropic"):
            if name in vars(self):
                vars(self).pop(name).close()


def on_loopback(client):
    assert client.base_url.host == "127.0.0.1"
    return client


@pytest.fixture
def app(gateway, provider, monkeypatch, caplog):
    monkeypatch.delenv("LLM_MODEL")
    app = App(gateway)
    yield app
    app.close()
    assert provider.calls == []
    assert not caplog.get_records("call")
