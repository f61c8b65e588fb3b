"""What is tested: the prompts, the shape of the answer and the model call."""

import datetime
from pathlib import Path

from pydantic import BaseModel

from tastetest import complete

PROMPTS = {
    "plain": "Read this receipt into JSON.",
    "rules": (
        "Read this receipt into JSON. Dates are printed day first. An item's amount is for its whole line. "
        "The total is what the items cost, not the cash handed over."
    ),
}


class Shop(BaseModel):
    name: str
    city: str


class Item(BaseModel):
    name: str
    quantity: int
    amount: float


class Receipt(BaseModel):
    shop: Shop
    date: datetime.date
    items: list[Item]
    total: float


async def extract(scan: Path, model: str | None, prompt: str) -> str:
    """`scan` is a column of paths, from the dataset's folder. It needs a model that takes images."""
    return (await complete(prompt, files=[scan], model=model, schema=Receipt)).text
