"""`final_number` on the usual form of a worked reply: a plan, some sums, and a sentence that concludes."""

import pytest

from tastetest import final_number

PLAN = "To find the number of hens, we take the 40 that were sold from the flock.\n\n"


@pytest.mark.parametrize(
    ("reply", "number"),
    [
        (PLAN + "Sold = 40\nHens = 90 - 40 = 50\n\nThere are 50 hens on the farm.", 50),
        ("The barn holds a total of 7 pigs.\n\n9 - 3 = 6\n\nTherefore, it has 6 goats.", 6),
        ("Each week pays $2.\n\n$60 / $2 = w\n30 = w\n\nThe job lasted for 30 weeks.", 30),
        ("He wants 5 stars.\nx = 3 * 2 = 6\n\nSo, he has to win 6 games to get 5 stars.", 6),
        ("In 7 days she bakes 24 * 7 = 168 rolls.\n168 / 24 = 7\n\nSo she needs 7 bags to bake 168 rolls.", 7),
        ("The kite costs $90.\n$50 / $10 = 5\n\nFinal answer: He saves for 5 days for the kite that costs $90.", 5),
        ("She owns 4 * 20 = 80 plums.\n\nIf she puts 8 in each bag, she fills 80 / 8 = 10 bags.", 10),
        ("A day costs 2 * $6 = $12.\n\nFor a week, she would pay 7 * $12 = $84.", 84),
        ("A day costs 2 * $6 = $12.\n\nTherefore, 7 days would cost $84.", 84),
        ("He picked 30 - 9 = 21 figs.\nThis means that 50 - 21 = 29 figs are left.", 29),
        ("Left = 90 - 10\nGap = 900 - 80\n\nWorking it out, we find that 820 more stayed.", 820),
        ("70 / 100 = 0.7 or 70%.\n\nThe pass rate is 70%.", 70),
        ("We cannot determine each age, but 20 + 20 = 40.\n\nSo, the sum will be 40.", 40),
        ("They have 50 + 70 = 120 eggs.\nThey use 120 / 3 = 40 eggs to make 40 pies.", 40),
        ("2 + 9 + 4 = 15\n\nTherefore, they grew a total of 15 leeks in 6 days.", 15),
        ("Left = 9 + 15 = 24 litres.\n\nThe water in the other 24 litres = 15\n\nThat checks out.\n\n15", 15),
        ("Schritt 1: Er hat 38 Würste. Dazu kommen 44.\n\nSomit hat er insgesamt 82 Würste.", 82),
        ("15 - 9 = 6\n\nAntwort: Er würde 6 Dollar sparen, wenn er 18 Blumen kauft.", 6),
        ("x = 47\n\nTherefore, the number is 47. We can check that it fits:\n\n2 * 47 - 5 = 89\n\nSo it does.", 47),
        ("4x = 20\nx = 5\n\nLet's check our answer:\n\n4(5) - 3 = 17", 5),
        ("x = 5\n\nSubstitute it into the second equation:\n\ny = 5 + 3 = 8", 8),
        ("Du brauchst 8 Autos, denn 30 : 4 = 7,5.", 8),
        ("x = 5\n\nTo check, plug it back in:\n\n4(5) - 3 = 17", 5),
        ("x = 7\n\n**Check:**\n\n$$2(7) + 3 = 17$$\n\n$$17 = 17$$", 7),
        ("x = 7\n\n**Probe:**\n\n$$2(7) + 3 = 17$$", 7),
        ("x = 7\n\nSo the total is 2 * 7 = 14.", 14),
        ("La respuesta es 4. En efecto, 4 × 6 = 24.", 4),
        ("Cada niño recibe 12 caramelos, ya que 12 × 4 = 48.", 12),
        ("700 - 200 = 500\n\nTherefore, she has 500 quarters.", 500),
        ("10 + 35 = 45\n\nTherefore, the shop had 45 mice.\n\nFinal answer: The shop had a total of", 45),
    ],
)
def test_the_conclusion_is_read(reply, number):
    assert final_number(reply) == number


def test_the_last_result_is_not_the_answer_where_it_only_describes_the_subject():
    assert final_number("He adds 15.\n9 + 15 = 24\n\nSo the water in the remaining 24 litres is 15.") != 24


@pytest.mark.parametrize(
    "reply",
    [
        "c = 5\nk = 20 - 5 = 15\n\nTherefore, there are 5 hens and 15 cows.",
        "She makes 13 * 2 = $26.\nIf she bakes muffins instead, it would be 9 * 2 = $18.",
        "He has $4, and the sweets cost $7 + $6 = $13. Since he has only $4, he is short. So he cannot buy both.",
        "Step 1: 10 + 8 = 18 hours\n\nStep 2: Find the free time.\nTotal time in a",
        "Step 1: 10 + 8 = 18 hours\n\nStep 2:",
        "5,000 - 3,000 = 2,000\n\nFinal answer: 2,",
        "It is 3 quarters.",
        "So x = 5. Now try this one: 2x + 3 = 11.",
        "Das Ergebnis ist 4. Tatsächlich ist 4 · 6 = 24.",
        "2x = 14, also ist x = 7.\n\nSetzen wir 7 in die Gleichung ein: 2 * 7 + 3 = 17. Passt!",
        "Cada niño recibe 24 ÷ 6 = 4 caramelos. En efecto, 4 × 6 = 24.",
        "The width is 6 cm.\n\nDoes it make sense? The length is 12 cm, and 2 × (6 + 12) = 36 cm.",
        "4x = 20\nx = 5\n\nYou can check by plugging it back in:\n\n4(5) - 3 = 17",
        "4x = 20\nx = 5\n\nZur Kontrolle: 4 * 5 - 3 = 17",
        "4 + 3 = 7 hours.\n5 * 4 = 20 miles.\nHe adds the miles for all 7 hours, in total.",
        "x = 0.67\n\nSo he adds 0.67 litres to get 2.67 litres.",
        "d = 490\nt = 4.667\n\nSo it takes 4 hours and 40 minutes to be 490 miles apart.",
        "x = 22\n\nTherefore, it happens in 22 years. By then she will be 4 + 22 = 26.",
        "n = -53\n-53 + -52 = -105\n\nTherefore, the integers with a sum of -105 are -53 and -52.",
        "360 / 6 = 60 minutes\n\nTherefore, it takes them one hour.",
        "x = 100\n\nPor lo tanto, hay 100 reinas y 400 obreras en la colmena, según el cálculo.",
        "2 x 30 = 60\n\nDonc, il y a 90 litres dans la citerne après les 30 et 60 litres.",
        "In 15 days it grows 5 + 3 = 8 limbs.\n\nTherefore, after 15 days, the",
        "He reads for 4 hours and writes for 6.\n4 + 6 = 10\n\nTherefore, he spends 4 on reading and 6 on writing.",
    ],
)
def test_a_reply_with_no_one_conclusion_has_no_number(reply):
    assert final_number(reply) is None


@pytest.mark.parametrize(
    ("reply", "number"),
    [
        ("1.250 peças", 1250),
        ("Antwort: 12.500", 12500),
        ("Die Länge ist 2.5 + 0.625 = 3.125", 3.125),
        ("Das ist 22 / 7 = 3.143", None),
        ("Das sind 2.000 / 500 = 4", 4),
        ("The café is 1.250 km away.", 1.25),
        ("1.250", 1.25),
        ("Ergebnis: 2.400", 2400),
        ("Das Ergebnis ist 1,375.", None),
        ("Das Ergebnis ist 70,000.", 70000),
        ("It weighs 1.250 kilos.", 1.25),
    ],
)
def test_a_point_groups_thousands_in_a_language_with_a_decimal_comma(reply, number):
    assert final_number(reply) == number


@pytest.mark.parametrize(
    "reply",
    [
        "4 * 40 = 160 roses.\n\nAnswer: It depends on the delivery.",
        "Er hat 4 * 40 = 160 Rosen. Ohne die Lieferung können wir keine genaue Antwort geben.",
        "It holds 4 * 40 = 160. Without the size, we cannot accurately calculate the rest.",
        "We add them:\n\\[ 6 + 4 = 1",
        "Sales = 10 * 50 = 500\n\nProfit = 500 -",
        "First, we need to find the score on all 4 tests.",
        "Er hat 5 Kunden. Er nimmt insgesamt 92 $ ein. Wie viel Geld verdient er?",
        "Es sind 15 Minuten vergangen, und viele Autos warten noch. Das Ergebnis nennt die Autos in den 15 Minuten.",
        "20 - 10 = 10\n\nTickets cost $10, so he can buy one ticket.",
        "6 x 3 = 18\n\nEr spart also kein Geld, wenn er 18 Blumen kauft.",
        "Sie ist in der Klasse und lernt viel. Wie kommt sie auf 93? Um 93 zu erreichen, muss sie lernen.",
        "1. Red: 2 * 3 = 6\n2. Blue: 4 * 5 = 20\n3.",
        "Nine pens make 9 / 5 = 1 more.\n\nNow he has 9 (old) + 1 (new",
        "Day one: 45 + 45 = 90\n\nOn day two she pumps 2/3 of the amount of water",
        "The tip comes first. To do this, we multiply the bill by 20%.",
        "10 * $2 = $20\n\nSince she pays the exact amount, she won't get any change.",
        "Therefore, the distance is:\n\n\\[ 94d + 895 \\]",
        "He brought $150, so he leaves with $150 - (total bill).",
        "8 + 24 = 32\n\nThe sum of their ages is X + 32.",
        "20 * 4 = 80\n\nThe distance would be 80 meters minus that value.",
        "The range is from 11.99% to 12.00%.",
        '{"answer": "{\\"blue\\": 4, \\"red\\": 6}"}',
        "100 x 0,02 = 2\nMit 6 mehr sind es 106.\n\nDaher zahlt sie 106 $ bei 2 % für 100 $ und 3 Monate.",
    ],
)
def test_a_reply_that_stops_short_of_a_number_does_not_get_one_from_its_working(reply):
    assert final_number(reply) is None


@pytest.mark.parametrize(
    ("reply", "number"),
    [
        ("8 x 1,50 $ = 12 $\n\nAlso kosten 8 Stifte insgesamt 12 $.", 12),
        ("Le salaire est à 109 000 $ + 5 200 $ = 114 200 $\n\nAnswer: 114 200", 114200),
        ("Answer: $55 000/year", 55000),
        ("Here's how I got the answer:\n\n1. We know that CD = 19.\n\nTherefore, CD is 19.", 19),
        ("Antwort: 1400 Bananen werden für 2 Monate benötigt.", 1400),
        ("The side is 4 m.\n\nPerimeter = 16 m\n\nThe perimeter of the square is 16.", 16),
        ("Er fährt 10 Meilen weit und kehrt um. Das ergibt 10 Stunden.\n\nAlso braucht er 10 Stunden.", 10),
    ],
)
def test_a_conclusion_is_read_wherever_its_sentence_has_the_number(reply, number):
    assert final_number(reply) == number


def test_a_figure_that_is_then_rounded_is_not_the_answer():
    assert final_number("$50 + $36.09 = $86.09\n\nSo we round $86.09 to $86.") != 86.09
