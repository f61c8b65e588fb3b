"""Lines are found by their offsets, wherever the blocks fall."""

import random
from itertools import accumulate

from tastetest.store.files import LineReader


def test_lines_of_any_length_are_read_in_any_order(tmp_path):
    draw, path = random.Random(0), tmp_path / "lines"
    lines = [b"%d%s\n" % (number, b"x" * draw.choice([0, 700, 9000, 70_000])) for number in range(100)]
    path.write_bytes(b"".join(lines))
    places = list(zip(accumulate(map(len, lines), initial=0), lines, strict=False))
    draw.shuffle(places)
    reader = LineReader()
    assert [reader.line(path, offset) for offset, _ in places] == [line for _, line in places]


def test_what_is_appended_after_a_read_is_found(tmp_path):
    path, reader = tmp_path / "lines", LineReader()
    path.write_bytes(b"one\ntw")
    assert reader.line(path, 4) == b"tw"
    path.write_bytes(b"one\ntwo\nthree\n")
    assert [reader.line(path, offset) for offset in (4, 8)] == [b"two\n", b"three\n"]
