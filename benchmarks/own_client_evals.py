"""An app that knows nothing of tastetest: it has its own client, and calls it from its own thread pool."""

from concurrent.futures import ThreadPoolExecutor

import openai

from prompt import DISCOUNT_PROMPTS
from tastetest import Eval, json_number, main

client, pool = openai.OpenAI(), ThreadPoolExecutor(100)


def ask(profile: str) -> str:
    messages = [{"role": "system", "content": DISCOUNT_PROMPTS["baseline"]}, {"role": "user", "content": profile}]
    return str(client.chat.completions.create(model="gpt-4o", messages=messages).choices[0].message.content)


def app(customer_profile: str) -> str:
    return pool.submit(ask, customer_profile).result()


def right(prediction: str, expected_discount: float) -> bool:
    return json_number(prediction, "discount_percentage") == expected_discount


main(Eval("discount", task=app, metrics=[right], by="category"))
