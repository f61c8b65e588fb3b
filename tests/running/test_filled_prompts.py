"""A prompt that has been filled from the dataset still acts as a `str`."""

from tastetest.running.variants import fill


def test_replace_with_a_count_fills_one_placeholder_at_a_time():
    prompt = fill("{topic}: {example}, {example}", {"topic": "Pets"})
    assert prompt.replace("{example}", "cat", 1).replace("{example}", "dog", 1) == "Pets: cat, dog"


def test_replace_takes_its_count_by_name():
    assert fill("{topic} a a", {"topic": "Pets"}).replace("a", "b", count=1) == "Pets b a"


def test_replace_with_a_count_still_overrides_a_column():
    assert fill("{topic}", {"topic": "Pets"}).replace("{topic}", "Cars", 1) == "Cars"
