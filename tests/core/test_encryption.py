"""The key that stays outside the project."""

import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tastetest.core import encryption
from tastetest.core.encryption import decrypt, encrypt, local_key
from tastetest.core.env import load_env
from tastetest.core.errors import UsageError


@pytest.fixture
def key_file(monkeypatch, tmp_path):
    monkeypatch.delenv("TASTETEST_SECRET")
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    return tmp_path / ".tastetest" / "secret"


@given(st.binary(max_size=50))
def test_what_is_encrypted_opens_unless_it_was_changed(content):
    encrypted = encrypt(content)
    assert (decrypt(encrypted), decrypt(encrypted + b"0")) == (content, None)


def test_the_key_is_made_once_and_only_its_owner_can_read_it(key_file):
    encrypted = encrypt(b"7391")
    encryption._key_in.cache_clear()  # as in a later command
    assert (decrypt(encrypted), list(key_file.parent.iterdir())) == (b"7391", [key_file])
    assert sys.platform == "win32" or key_file.stat().st_mode & 0o077 == 0


def test_the_text_of_the_key_file_opens_it_elsewhere_and_no_other_does(key_file, monkeypatch):
    encrypted = encrypt(b"7391")
    monkeypatch.setenv("TASTETEST_SECRET", key_file.read_text() + "\n")
    assert decrypt(encrypted) == b"7391"
    monkeypatch.setenv("TASTETEST_SECRET", "the-key-of-another-machine")
    assert decrypt(encrypted) is None


@pytest.mark.parametrize("in_the_way", [".tastetest", ".tastetest/secret"])
def test_where_no_key_can_be_kept_one_lasts_for_the_command(in_the_way, key_file, capsys):
    Path(in_the_way).parent.mkdir(exist_ok=True)
    Path(in_the_way).touch()
    assert (len(local_key()), decrypt(encrypt(b"7391"))) == (64, b"7391")
    assert "Set TASTETEST_SECRET" in capsys.readouterr().err


def test_a_short_key_is_refused(monkeypatch, tmp_path):
    monkeypatch.setenv("TASTETEST_SECRET", "hunter2")
    with pytest.raises(UsageError, match="20 or more"):
        load_env(tmp_path)
