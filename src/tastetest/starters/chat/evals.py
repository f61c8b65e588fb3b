"""How it is scored. Run `uv run python evals.py --help` for the options."""

from prompt import PROMPTS, converse, reply
from tastetest import Eval, Message, judge, main, words

handled = judge(
    "handled",
    "Read the {transcript}. Did the assistant do what the {reference} describes, and never contradict it?",
    labels=["pass", "fail"],
)


def brief(transcript: list[Message]) -> tuple[bool, str]:
    longest = max(len(words(message.text)) for message in transcript if message.role == "assistant")
    return longest <= 60, f"the longest reply has {longest} words, of at most 60"


# Every prompt continues the same conversations, so this is the cheaper and steadier of the two.
stored = Eval("stored", "evals/datasets/conversations.jsonl", reply, [handled, brief], prompts=PROMPTS)
# Here the guest reacts to each reply, which shows faults that take several turns. Run it with `--eval simulated`.
simulated = Eval("simulated", "evals/datasets/guests.csv", converse, [handled, brief], prompts=PROMPTS)

if __name__ == "__main__":
    main(stored, simulated)
