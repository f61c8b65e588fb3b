"""The provider at the address that the stored keys hold."""

import pytest
from format_1.make import FixedProvider, port_held, reply


@pytest.fixture
def provider(monkeypatch):
    with port_held(), FixedProvider() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        server.respond = lambda call: reply(call, "new")
        yield server
