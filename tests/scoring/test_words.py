import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from tastetest import match_keywords, match_words, words


@pytest.mark.parametrize(
    ("answer", "wanted", "found"),
    [
        ("down to −4", "-4", True),
        ("down to -4", "4", False),
        ("up to 4", "-4", False),
        ("pages 2-4", "4", True),
        ("- 4 pears", "4", True),
        ("3.00 each", "3", True),
        ("300 each", "3", False),
        ("soit 0,50", ".5", True),
        ("2 400 places", "2,400", True),
        ("٤٢", "42", True),
        ("10²", "102", False),
        ("1,2,3", "2", True),
        ("مَدْرَسَةٌ", "مدرسة", True),
        ("ذهب بالقطار", "قطار", True),
        ("احمد", "أحمد", True),
        ("שָׁלוֹם", "שלום", True),
        ("גר בירושלים", "ירושלים", True),
        ("부산에서는 비가 온다", "부산", True),
        ("물을 마셔요", "물", True),
        ("사과", "사", False),
        ("부산물", "부산", False),
        ("Python은 3개", "python", True),
        ("ฉันดื่มน้ำทุกวัน", "น้ำ", True),
        ("เขาตายแล้ว", "ตา", False),
        ("ねこがすきです", "ねこ", True),
        ("インドネシアに行く", "インド", False),
        ("パンを買う", "バン", False),
        ("IŞIK", "ışık", True),
        ("İzmir'de", "izmir", True),
        ("यह किताब है", "किताब", True),
        ("Built on ASP.NET.", ".NET", True),
        ("a fishing net", ".NET", False),
        ("C# and C++17", "C++", True),
        ("C# and C++", "C", False),
        ("an A-", "A+", False),
        ("<think>Oslo?</think>Bergen", "Oslo", False),
    ],
)
def test_words_and_keywords_agree(answer, wanted, found):
    assert match_words(answer, wanted).share == found
    assert match_keywords(answer, [wanted]).share == found


def test_chinese_goes_by_sign_and_thai_by_word():
    assert words("两天") == ["两", "天"]
    assert words("ฉันดื่มน้ำ") == ["ฉัน", "ดื่ม", "น้ำ"]


def test_a_long_keyword_is_found_in_a_compound():
    assert match_keywords("コンピューターウイルス", ["ウイルス"]).share == 1


def test_particles_may_differ_between_the_two_texts():
    assert match_words("부산은", "부산입니다").share == 1


def test_what_is_expected_is_never_taken_for_reasoning():
    assert match_words("red", "<think>blue</think>red").missing == ["think", "blue"]
    assert match_keywords("red", ["<think>blue"]).share == 0


@seed(1)
@given(st.integers(-(10**9), 10**9), st.integers(-(10**9), 10**9))
def test_numbers_match_only_when_equal(one, other):
    assert match_words(f"about {one:,}.00 in all", str(one)).share == 1
    assert match_keywords(f"about {one:,} in all", [str(other)]).share == (one == other)
