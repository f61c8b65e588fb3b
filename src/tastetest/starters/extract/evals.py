"""How it is scored. With no key, add `--model local/HuggingFaceTB/SmolVLM-256M-Instruct --limit 2`."""

from prompt import PROMPTS, Item, Receipt, extract
from tastetest import Eval, main, words


def fields(prediction: Receipt, expected: Receipt) -> dict[str, bool]:
    """Each key is a metric of its own. An answer that is no `Receipt` fails them all."""
    return {
        "total": prediction.total == expected.total,
        "date": prediction.date == expected.date,
        "shop": words(prediction.shop.name) == words(expected.shop.name),  # whatever the case or punctuation
        "city": words(prediction.shop.city) == words(expected.shop.city),
        "items": in_any_order(prediction.items) == in_any_order(expected.items),
    }


def in_any_order(items: list[Item]) -> list[tuple[list[str], int, float]]:
    return sorted((words(item.name), item.quantity, item.amount) for item in items)


receipts = Eval("extract", "evals/datasets/receipts.jsonl", extract, [fields], prompts=PROMPTS)

if __name__ == "__main__":
    main(receipts)
