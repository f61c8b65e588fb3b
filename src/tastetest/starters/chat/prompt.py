"""What is tested: the prompts and the model calls."""

from tastetest import complete

ROLE = (
    "You answer the guests of a small hotel. A single room is 70 euros a night and a double 95. Breakfast is 12 euros "
    "a person. A dog is 10 euros a night. There is no parking. Check-in is from 15:00 to 22:00. "
    "Cancelling is free until 48 hours before arrival, and then costs one night."
)
PROMPTS = {
    "plain": ROLE,
    "careful": f"{ROLE} Use all that the guest has said so far. Make no exceptions, and say so if you do not know.",
}
GUEST = (
    "You play a guest who is writing to a hotel. Your part: {goal}\n"
    "Write only the guest's next message, in one or two sentences. Once you have a final answer, say goodbye."
)


async def reply(messages: list[dict[str, str]], model: str | None, prompt: str) -> str:
    """The next turn of a conversation."""
    return (await complete(messages, model=model, system=prompt)).text


async def converse(
    opening: str, goal: str, model: str | None, prompt: str, guest_model: str | None = None, max_turns: int = 4
) -> str:
    """A whole conversation, in which a model plays the guest.

    That is the model under test, unless you `--set guest_model=NAME`. Do so to compare models on the same guest.
    """
    messages = [{"role": "user", "content": opening}]
    answer = await reply(messages, model, prompt)
    for _ in range(max_turns - 1):
        messages.append({"role": "assistant", "content": answer})
        so_far = "\n".join(f"{'Guest' if turn['role'] == 'user' else 'Hotel'}: {turn['content']}" for turn in messages)
        guest = await complete(so_far, model=guest_model or model, system=GUEST.format(goal=goal))
        messages.append({"role": "user", "content": guest.text})
        # Answer even a goodbye, so that the transcript holds every turn.
        answer = await reply(messages, model, prompt)
        if "goodbye" in guest.text.lower():
            break
    return answer
