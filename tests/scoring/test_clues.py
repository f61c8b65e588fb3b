"""`final_number` on replies that mark no answer and have several numbers, among which the clues must choose."""

import pytest

from tastetest import final_number


@pytest.mark.parametrize(
    ("reply", "number"),
    [
        ("**15 stamps**\n\nShe began with 24 and used 9.", 15),
        ("She has **15 stamps** left. She began with 24 and used 9.", 15),
        ("The trip takes **3 hours**, since 180 km at 60 km/h is 180 ÷ 60 = 3.", 3),
        ("The trip takes 3 hours, because the train covers 180 km at 60 km/h.", 3),
        ("He earns $96 if he works all 8 hours.", 96),
        ("If he works 8 hours, he earns $96.", 96),
        ("After 4 weeks, she has saved $60.", 60),
        ("With 12 guests, you need 36 rolls.", 36),
        ("The number of teams with 11 players is 4.", 4),
        ("The price of 6 melons is $21.", 21),
        ("The sum of 14 and 28 is 42.", 42),
        ("The average of 4, 8 and 9 is 7.", 7),
        ("15% of 80 is 12.", 12),
        ("The square root of 144 is 12.", 12),
        ("Half of 90 is 45.", 45),
        ("7 times 8 is 56.", 56),
        ("12 plus 30 equals 42.", 42),
        ("There are 52 weeks in 1 year.", 52),
        ("He has 4 red pens and 7 blue pens, for a total of 11 pens.", 11),
        ("He has 11 pens in total: 4 red and 7 blue.", 11),
        ("He has 11 pens (4 red and 7 blue).", 11),
        ("He has **11 pens** (4 red + 7 blue).", 11),
        ("- Red: 4\n- Blue: 7\n- Total: 11", 11),
        ("- Red: 4\n- Blue: 7\n\n**Total: 11 pens**", 11),
        ("Rent: 12 × $800 = $9,600\nFood: 12 × $300 = $3,600\n\nTotal: $9,600 + $3,600 = **$13,200** per year", 13200),
        ("Rent is 12 × $800 = $9,600.\n\nSo over **12 months** she pays **$9,600**.", 9600),
        ("Rent is 12 × $800 = $9,600.\n\nShe pays **$9,600** over the 12 months. That's $800 a month.", 9600),
        ("5 × 8 = 40\n\nShe works **40 hours** a week. Nice round number for a 5-day week!", 40),
        ("5 × 8 = 40\n\nShe works 40 hours in a 5-day week.", 40),
        ("5 × 8 = 40\n\nIn 5 days, she works 40 hours.", 40),
        ("5 × 8 = 40\n\nSo she works 40 hours, which is 8 hours a day.", 40),
        ("5 × 8 = 40\n\nSo she works 40 hours. For comparison, a part-timer works 20.", 40),
        ("5 × 8 = 40\n\nTherefore, she works 40 hours. This is 10 more than her brother.", 40),
        ("5 × 8 = 40\n\nSo she works 40 hours.\n\nIf she also worked on Saturday, it would be 48 hours.", 40),
        ("5 × 8 = 40\n\nSo she works **40 hours**.\n\nFun fact: the 8-hour day dates from 1856.", 40),
        ("$35 + $77 = $112\n\nTherefore, 1.5 years of the plan will cost him $112.", 112),
        ("3 × 15 = 45\n45 / 9 = 5\n\nSo, she has to babysit 5 times to get enough eggs to make 15 flans.", 5),
        ("80 / 40 = 2\n\nTherefore, it will take him 2 weeks to reach his goal of $80.", 2),
        ("48 - 20 = 28\n\nSince she saves $4 a week, it takes 28 / 4 = 7 more weeks to save a total of $48.", 7),
        ("9 + 6 + 7 = 22 days.\n\nTherefore, it takes her 22 days to paint all 3 walls.", 22),
        (
            "Bei 2 Blumen am Tag sind es 30 in 15 Tagen. Davon gehen 5 ein.\n\nDaher hat er nach 15 Tagen 25 Blumen.",
            25,
        ),
        (
            "Morgens sind es 25 Liter, abends 30.\n\nEr holt also insgesamt 55 Liter (25 am Morgen und 30 am Abend).",
            55,
        ),
        ("Son 12 bolsas a 2 pesos cada una, lo que da 24.\n\nEn resumen, gasta 24 pesos por las 12 bolsas.", 24),
        (
            "Il a 175 perles et 140 rubis.\n\nEn résumé, il y a 175 perles et 140 rubis, soit un total de 315 pierres.",
            315,
        ),
        ("За день она читает 6 страниц.\n6 * 4 = 24\n\nТаким образом, за 4 дня она прочитает 24 страницы.", 24),
        ("每天读6页，6 × 4 = 24页。\n\n因此，她4天一共读24页。", 24),
        ("He scored 30 points, not 28.", 30),
        ("The area is 24 square metres for a room that is 4 m wide.", 24),
        ("The profit is **$20**.\n\n- Revenue: 10 × $5 = $50\n- Cost: 10 × $3 = $30\n- Profit: $50 - $30 = $20", 20),
        ("The revenue is $50.\n\nThe cost is $30.\n\nThe profit is $20.", 20),
        ("The revenue is $50. The cost is $30. That leaves $20.", 20),
        ("The shop has 50 hats. It sells 30. It has 20 left.", 20),
        ("She pays $18 for 3 tickets, so each ticket costs $6.", 6),
        ("Each ticket costs $6, so 3 tickets cost $18.", 18),
        ("Yes, 17 is prime.", 17),
        ("In 2019 the town had 4,200 people.", 4200),
        ("84 / 12 = 7 dozen\n\nSo she eats 7 dozen eggs in 4 weeks.", 7),
        ("80 / 8 = 10\n\nSo he needs to order at least 10 pizzas.", 10),
        ("He gave his cousin 15 apples.", 15),
        ("13 * 100 = 1300\n1300 + 58 = 1358\n\nHe is now on the 1358th floor.", 1358),
        (
            "Answer: Ann owns 22 prints.\n\nBo owns 22 x 9 = 198.\n\nTherefore, together they own 22 + 198 = 220.",
            220,
        ),
        (
            "To find the answer:\n\n1. Each of 3 has 2.\n2. 2 x 3 = 6\n3. One is $60.\n4. He pays 6 x 60 = $360",
            360,
        ),
        ("24 / 4 = 6\n\nSo the answer is that you read 6 pages a day for the remaining 4 days.\n\nAnswer: 6.", 6),
        ("Выходит 5 * 4 = 20 миль, или 4 галлона.\n\nОтвет: 20.", 20),
        ("5 Stunden à 18 $/h: 18 $/h x 5 h = 90 $\nKosten: 90 $ + 90 $ = 180 $", 180),
        ("Das sind 10 x 100 Stück/Feld x 4.\n\nDas ergibt insgesamt 4.000 Stück.", 4000),
        ("4 x 2 = 8\n\nSo the candle is 8 cm shorter at 5 p.m. than before.", 8),
        ("He paid $900 for the car and sold the car for $1,200, so his profit was $300.", 300),
    ],
)
def test_the_number_that_stands_out_is_read(reply, number):
    assert final_number(reply) == number


@pytest.mark.parametrize(
    "reply",
    [
        "Ann has 14 cards and Bo has 9.",
        "Ann has **14** cards and Bo has **9**.",
        "14 - 5 = 9\n14 + 3 = 17\n\nSo Ann has 9 cards and Bo has 17 cards.",
        "It could be 12 or 14, depending on the rounding.",
        "It is either 12 or 14.",
        "Maybe 12. Maybe 14.",
        "It might be 12. It might also be 14.",
        "Option one gives 12.\nOption two gives 14.",
        "- Red: 4\n- Blue: 7\n- Green: 9",
        "| Team | Wins |\n|---|---|\n| Reds | 4 |\n| Blues | 7 |",
        "5 × 8 = 40\n\nNow we need to multiply by the rate of $15.",
        "5 × 8 = 40\n\nNext, let's work out the pay.",
        "The rate is $15 an hour, and she works 40 hours. How much does she earn?",
        "It is 7 dozen.",
        "x must be at least 5.",
        "Es sind entweder 24 oder 25.",
    ],
)
def test_where_none_stands_out_there_is_no_number(reply):
    assert final_number(reply) is None
