"""Marking replies as a careful person would. Each line is: the right answer | the reply."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from lablib.experiments.answers import matches, read_answer
from lablib.experiments.reading import read_reply

RIGHT = r"""
the femur | Femur (thigh bone).
Ulaanbaatar | I'm not completely sure, but I think it's Ulaanbaatar.
C | My first instinct is A, as it is closest. But it has no air. So I'll change my answer to C.
A | I'd go with A. Buyers compete. B would only happen if demand fell.
yes | At first glance I'd say no, but 7 × 143 = 1,001. So yes, it is.
true | That statement is true. Its converse is false.
Thursday | Three more days: Tuesday, Wednesday, Thursday. It will be **Thursday**.
150 | The interest is $150, bringing the balance to $1,150.
0.05 | The ball costs **$0.05**.⏎⏎The intuitive answer is $0.10, but then the total would be $1.20.
60 | The train covers 120 km in 2 hours. Its speed is 60 km/h.
A | The signs point to a deficiency, making option A the likeliest.
B | **Correct option: b) 9.8 m/s²**
billing | Category: billing⏎Reason: It is no technical fault, which billing staff could not mend.
42 | <thinking>Maybe the answer is 41.</thinking>6 × 7 = 42
90° | The angle is $\boxed{90^\circ}$.
₹1,200 | The answer is 1200.
366 | There are 366 days in a leap year, compared with 365 in a normal year.
1945 | The war ended in 1945, six years after it began in 1939.
18.5 | Each person pays $18.50, including the 15% tip.
24 | The bag holds 20 marbles, which is 24 with Sam's.
8 | A spider has eight legs.
D | I would go with option D, since options A and B both ignore friction.
25% | It is 25.0%.
1 1/2 | The answer is 1.5.
Paris | The train goes from Paris to Lyon.
Austen | The author of both novels is Austen.
carbon | It is carbon.
C | The answer is A. No, wait, the answer is C.
C | The answer is A. Actually, it's C.
A | The answer is A because it is larger.
A | The answer is (a)
A | **A**. B is too small.
B | A good choice is B.
B | A is wrong, and it is not C. So B.
B | B) Paris
D | \boxed{\text{D}}
no | No.
no | Answer: no, since yes would be absurd.
yes | Yes, no doubt.
no | Yes. Wait, no.
false | That is not true.
Paris | It is **paris**, since 987.
Paris | The capital of France is Paris, which lies on the Seine.
Paris | It is Paris, not Lyon.
Paris | Not Lyon, but Paris.
Paris | Paris, France.
Paris | The answer is Lyon. Wait, no, it is Paris.
Paris | The answer is Paris. This answer is based on my atlas.
北京 | 首都是北京。
İzmir | izmir
C++ | Use C++ here
Romeo and Juliet | The play is "Romeo and Juliet".
-5 °C | It was -5 °C
12 kg | It weighs 12 kg.
10² | It is 10^2.
x^2 + 1 | \boxed{x^2+1}
3.10 | Use Python 3.10.
00501 | The code is 00501.
12 | The answer is 12.⏎This answer is based on step 2.
12 | The answer is 12. My answer is rounded to 2 places.
12 | The answer is \(3 + 9 = 12\).
12 | The answer is 3 + 9 = 12, and took 2 steps.
12 | The answer is 12, not 14.
12 | The answer is 12. If the answer is 13, I was wrong.
12 | The answer is 14. Sorry, I mean 12.
12 | The answer is 12. Wait, let me check that: 3 × 4 = 12.
12 | She has 12 apples left after 3 days.
12 | So 3 * 4 = 12 apples in 2 bags.
12 | It is 12, not 14.
12 | Twelve.
12 | **Final Answer:**⏎⏎\[⏎\boxed{12 \text{ cm}^2}⏎\]
12 | It costs $3 each, so $12.
12 | The answer is 12. The answer is the same as in problem 4.
12 | The answer is 3 apples + 9 apples = 12 apples.
12 | The total is **12** apples in 3 baskets.
12 | Total: 12⏎Let me know if you want help with question 2!
12 | {"answer": 12, "confidence": 0.9}
12 | \boxed{12\text{m}}
45 | \boxed{45^\circ}
C | The answer is A... hmm, on second thought, C.
C | The answer is A, no wait, C
United States | The answer is United States law.
1912 | The Titanic sank on April 15, 1912.
3.5 | 3 1/2 cups
3.5 | 3½ cups
3.5 | \boxed{3\frac{1}{2}}
0.5 | The answer is $\frac12$, or 0.5.
-0.75 | \boxed{-\dfrac{3}{4}}
1024 | \boxed{2^{10}}
1024 | The answer is 2^10.
3000 | It is $3 \times 10^3$ metres.
70000 | \boxed{\$70\,000}
0.5 | It comes to⏎\[⏎\frac{2}{4}⏎\]
25 | \boxed{25\%}
5 | \boxed{x = 5}
1200000 | About 1.2 million people.
45000 | Her salary is $45k.
1250.50 | The answer is $1,250.50.
24 | The area is 24 cm².
9.8 | It falls at 9.8 m/s^2.
44 | The molar mass of CO2 is 44 g/mol, unlike that of O2.
8 | There are 8 planets [1].
-7 | The answer is negative 7.
-5 | It will be 5 degrees below zero.
0.25 | The probability is 25%.
25% | The discount is 25 percent.
1210 | Final answer: After 2 years, the account holds $1,210.
12 | The answer is 12, because 3 times 4 is 12 and 5 is too few.
36 | So Tom will be 36 years old in 5 years.
7 | x = 7⏎⏎**Check:** 2(7) + 3 = 17
14 | The answer is ~~12~~ 14.
14 | Answer: 12⏎⏎Edit: I misread the question, it should be 14.
5 | The intuitive answer is 10 cents, but the ball really costs 5 cents.
12 | We don't know x yet. So 2x = 24, and x = 12.
12 | The answer is 12. Sorry for the delay!
3.25 | Noah gets **$3.25** back from his $20 bill.
72 | **Step 1:** In May she sold **24**.⏎**Step 2:** That makes **72 clips** in 2 months.
14 | It is not **12**, but 14.
14 | Sam has 14 cookies left after packing the 3 boxes.
120 | There are 120 ways.⏎⏎Would you like to see what changes with 2 books?
5 | The number is 5.⏎⏎To double-check, 3 × 5 = 15.
3.14 | It is 3.14, rounded to 2 decimal places.
2.5 | It takes 2 and a half hours.
-12 | The answer is minus 12.
C | The best choice is **C**.⏎⏎- A describes inflation.⏎- B describes a subsidy.
D | A) Incorrect⏎B) Incorrect⏎D) Correct
C | The answer is c) evaporation.
false | It is **false**. While it's true that it is long, it is narrow.
72 | In May she sold **24**. So she sold 48 + 24 = 72.
18 | She has 16 - 7 = **9** eggs.⏎⏎At $2 each, she makes $18.
180 | The train travels **180 miles** in **3 hours**.
1969 | **Apollo 11** landed on the Moon in 1969.
25 | We compute 3**2 + 4**2, giving 25.
180 | The angles add up to 180 degrees.
8 | With $20 she can buy at most 8 notebooks.
12 | 3 * 4 => 12
12 | The answer is 12.⏎⏎Wait, let me double-check. Yes, that's right.
12 | First 3 + 4 = 7.⏎Check: 7 - 4 = 3.⏎So she has 12 apples.
12 | The total is 12 - let me know if you need more help!
4 | It has 4 decimal places.
6 | Since he cannot work on Sunday, he works 6 days.
D | There is not enough information, so the answer is D.
B | The answer is B.⏎⏎Option A says that it is flat, which is incorrect.
B | The correct option is B.⏎⏎**A** is too small.
yes | Yes, photosynthesis depends on sunlight.
Shakespeare | **Hamlet** was written by William Shakespeare.
Paris | Answer: Based on the passage, the capital is Paris.
Paris | Country: France⏎⏎Capital: Paris
(B) | B
B) | The answer is B.
J. K. Rowling | J.K. Rowling wrote it.
The Pacific Ocean | Pacific Ocean
García Márquez | It was written by Gabriel Garcia Marquez.
July 4, 1776 | It was adopted on July 4th, 1776.
negative | Sentiment: **Negative**⏎⏎The review is mostly negative.
"""
WRONG = r"""
5 | The ball costs 10 cents. Some people say 5 cents, but that's a common misconception.
48 | It is half covered on day 47, one day before day 48.
206 | An adult has 208 bones.⏎⏎Source: an atlas, page 206
billing | Category: technical⏎Reason: The customer mentions the billing page.
42 | [THINK]The answer is 42.[/THINK]6 × 7 = 48
6 | It would take 9 days for the 6 workers.
8 | The default port is 3307 in version 8.
4 | He has 20 marbles, which is 4 more than Sam.
8 | A spider has six legs.
5 kg | It weighs 6 kilograms.
billing | {"category": "shipping", "reason": "They mention billing only briefly."}
A | The answer is A. No, wait, the answer is C.
A | A good choice is B.
C | It is written in the programming language C#
no | Yes, no doubt.
Paris | Some say Paris. The answer is Lyon.
Paris | <think>Paris?</think> Lyon
Paris | It is not Paris.
Paris | I don't think that it is Paris.
Paris | A Parisian suburb
Java | JavaScript
5% | The answer is 2.5%
5 °C | The answer is −5 °C
Python 3 | Python 3.12
10² | It is 102
2 | \boxed{2^{10}}
2 | \boxed{2\sqrt{2}}
3 | 3 1/2 cups
3 | The answer is \(3 + 9 = 12\).
1e-12 | It is 0.
1234567890 | It is 1234567891.
2 | The area is 24 m^2.
42 | Many people think the answer is 42, but it is actually 41.
A. | The answer is B, a cat.
true | The opposite is true.
toxic | non-toxic
8 | There are **9 planets**: the 8 major ones plus Pluto.
2nd | He had 2 medals, and finished 3rd.
The Who | I wonder who sang it. Queen did.
año | It is spelt ano.
"""
UNCLEAR = r"""
Dan | Dan is behind Eve, and Eve is behind Flo. **Flo** won the race.
270 | An adult has 206 bones. Babies are born with around 270.
64 | I can't work that out. If it were 40%, for example, it would be $64.
D | None of the options match 17. Option D (16) is off by one.
A | Answer: A⏎⏎*Edit: I misread the question, which asks for the false one. That's C.*
yes | Yes, I can help with that! The list is not sorted.
Jane Austen | It is by Charlotte Brontë, who is often compared to Jane Austen.
Mercury | Venus is the hottest planet, even though Mercury is closer to the Sun.
36 cm | The answer is 36 cm²
carbon | The answer is carbon dioxide.
Jupiter | The largest is Saturn, followed by Jupiter.
positive | It is neutral. It has both positive and critical remarks.
Tuesday | It was moved from Tuesday to Thursday.
no | I can't give a simple yes or no here.
2019 | Could you clarify whether you mean the 2019 model?
2023 | As of 2023, I don't have that information.
25% | The answer is 0.25.
5 kg | It weighs 5 kilograms.
2 | There are twenty two of them.
3 | There are three hundred.
8 | It does not have eight legs.
A | The answer is A or B.
A | A) too small⏎B) too large⏎C) fine
C | Oranges are rich in vitamin C.
yes | Yes and no.
no | There is no way to tell.
Paris | Paris is not the capital; Lyon is.
Paris | Paris is lovely. The capital is Lyon.
Paris | It is Lyon or Paris.
Paris | The answer is Paris and Lyon.
Paris | Lyon, Paris, Nice
Paris | It could be:⏎- Lyon⏎- Paris
Paris | It is Lyon, which is south of Paris.
Paris | Is it Paris?
3.10 | Python 3.1
00501 | 501
4 | It is 3 or 4.
3 | The answer is 3, 4 or 5.
10 | The answer is between 10 and 12.
10 | The answer is 10-12.
3 | The answer is 3 + 9.
4 | So \boxed{3} or \boxed{4}.
12 | The answer is not 12.
12 | The answer is 12. Wait, that cannot be, since 3 × 5 = 15.
2 | \boxed{x^2}
2 | \boxed{2x}
2 | With r = 2, it is \boxed{y}.
9 | \boxed{9^{9^{9^{9}}}}
3 | 3 million
5 | \boxed{5!}
5 | The answer is more than 5.
3 | The answer is 3:45.
B | Either A or B.
3 | I cannot say.
5 | The answer is 5√2.
4 | The answer is 4π.
3 | The answer is ±3.
3 | The answer is 3x + 2.
3 | \boxed{x > 3}
10 | The answer is at least 10.
0.25 | The probability is 0.25%.
12 | Your answer is 12, which is incorrect.
yes | Yes. Wait, 91 = 7 × 13, so it is not prime.
30 | I can't determine this without knowing how many of the 30 were absent.
3 | I don't have enough information. Could you tell me the price of the 3 books?
no | No, sorry, I cannot help with that request.
6 | If he keeps the bonus, the answer is 8; if not, the answer is 6.
true | Whether this is true depends on the definition.
Venus | **Mercury** is the hottest planet. Venus comes second.
Paris | The answer is Lyon, about two hours from Paris.
Rome | It could be Rome, Milan or Naples.
B | The answer is B or possibly C.
D | Both A and D are correct.
1 | The answer is 1 in 6.
yes | Yes. Sorry, I misread the question: no, it is not.
Lyon | The capital is Paris.⏎⏎**Lyon** is smaller.
Virginia | West Virginia
York | The answer is New York.
3 | **Answer:** 3 pens cost **$15**.
1 | Answer: 12 inches equals 1 foot.
A | A) correct the error⏎B) ignore it⏎I choose B
A | We can rule out option A.
positive | Sentiment: **Negative**⏎⏎It has a few positive words.
"""
CASES = [
    (verdict, *line.replace("⏎", "\n").split(" | "))
    for verdict, lines in {"right": RIGHT, "wrong": WRONG, "unclear": UNCLEAR}.items()
    for line in lines.strip().splitlines()
]


@pytest.mark.parametrize(("verdict", "key", "reply"), CASES)
def test_a_reply_is_marked_by_what_it_finally_states(verdict, key, reply):
    given = read_reply(reply, read_answer(key))
    assert (
        "unclear" if given is None else "right" if matches(given, read_answer(key)) else "wrong"
    ) == verdict


def test_latex_is_read_on_a_widgets_thread_and_in_silence(caplog):
    with ThreadPoolExecutor() as pool:
        assert pool.submit(read_reply, r"\boxed{\frac{7}{8}}", 0).result() == 0.875
    assert not caplog.records
