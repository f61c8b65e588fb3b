"""Ordinary apps, which know nothing of tastetest. Each is made for a server's address, and answers a question."""

import asyncio
import json
from functools import partial

import httpx2
import openai
import pytest

from support.clients import AWS_KEYS, bedrock_client, gemini_client
from support.provider import KEY

GPT, GEMINI, NOVA = "gpt-4o", "gemini-2.5-flash", "amazon.nova-pro-v1:0"
FIRST_TOKEN_DEADLINE_S = 2
PASSAGES = [f"Order {number} left the depot in van {number % 7}." for number in range(40)]
PARAMETERS = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}


def order_status(order: int) -> str:
    """Say where an order is."""
    return f"order {order} is shipped"


def user(text):
    return {"role": "user", "content": text}


def streaming(url):
    client = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=KEY)

    async def answer(question):
        try:
            async with asyncio.timeout(FIRST_TOKEN_DEADLINE_S):
                chunks = await client.chat.completions.create(
                    model=GPT, messages=[user(question)], stream=True, stream_options={"include_usage": True}
                )
                await anext(chunks)
        except TimeoutError:
            return "Sorry, we are busy."
        return "".join([choice.delta.content or "" async for chunk in chunks for choice in chunk.choices])

    return answer


def rag(url):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key=KEY)
    reranker = httpx2.Client(base_url=url, headers={"authorization": f"Bearer {KEY}-cohere"}, trust_env=False)

    def answer(question):
        embedded = client.embeddings.create(model="text-embedding-3-large", input=[question, *PASSAGES])
        asked, *vectors = (item.embedding for item in embedded.data)
        closeness = [sum(a * b for a, b in zip(asked, vector, strict=True)) for vector in vectors]
        near = [passage for _, passage in sorted(zip(closeness, PASSAGES, strict=True), reverse=True)[:20]]
        request = {"model": "rerank-v5.0-pro", "query": question, "documents": near, "top_n": 1}
        [best] = reranker.post("/v2/rerank", json=request).raise_for_status().json()["results"]
        completion = client.chat.completions.create(model=GPT, messages=[user(near[best["index"]])])
        return completion.choices[0].message.content

    return answer


def illustrator(url):
    client = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=KEY)

    async def answer(question):
        caption = (await client.responses.create(model=GPT, input=question)).output_text
        drawn = await client.images.generate(model="gpt-image-1", prompt=caption)
        return f"{caption} {drawn.data[0].b64_json}"

    return answer


def agent(url):
    client = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=KEY)
    tools = [{"type": "function", "function": {"name": "order_status", "parameters": PARAMETERS}}]

    async def answer(question):
        turns = [user(question)]
        while True:
            message = (await client.chat.completions.create(model=GPT, messages=turns, tools=tools)).choices[0].message
            if not message.tool_calls:
                return message.content
            turns.append(message)
            for call in message.tool_calls:
                result = order_status(**json.loads(call.function.arguments))
                turns.append({"role": "tool", "tool_call_id": call.id, "content": result})

    return answer


def genai(url, stream=False, tools=None):
    client, request = gemini_client(url), {"model": GEMINI, "config": {"tools": tools}}

    def answer(question):
        if not stream:
            return client.models.generate_content(contents=question, **request).text
        return "".join(chunk.text for chunk in client.models.generate_content_stream(contents=question, **request))

    return answer


def async_genai(url, stream=False):
    client = gemini_client(url)

    async def answer(question):
        if not stream:
            return (await client.aio.models.generate_content(model=GEMINI, contents=question)).text
        chunks = await client.aio.models.generate_content_stream(model=GEMINI, contents=question)
        return "".join([chunk.text async for chunk in chunks])

    return answer


def boto3_agent(url):
    client = bedrock_client(url)
    tools = {"tools": [{"toolSpec": {"name": "order_status", "inputSchema": {"json": PARAMETERS}}}]}

    def answer(question):
        turns = [user([{"text": question}])]
        while True:
            message = client.converse(modelId=NOVA, messages=turns, toolConfig=tools)["output"]["message"]
            calls = [block["toolUse"] for block in message["content"] if "toolUse" in block]
            if not calls:
                return message["content"][0]["text"]
            results = [
                {"toolUseId": call["toolUseId"], "content": [{"text": order_status(**call["input"])}]} for call in calls
            ]
            turns += [message, user([{"toolResult": result} for result in results])]

    return answer


def boto3_stream(url):
    client = bedrock_client(url)

    def answer(question):
        events = client.converse_stream(modelId=NOVA, messages=[user([{"text": question}])])["stream"]
        return "".join(event["contentBlockDelta"]["delta"]["text"] for event in events if "contentBlockDelta" in event)

    return answer


def litellm_app(url, route, is_async=False):
    litellm = pytest.importorskip("litellm")
    bedrock = {"aws_bedrock_runtime_endpoint": url, "aws_region_name": "us-east-1", **AWS_KEYS}
    options = {
        "openai": {"model": f"openai/{GPT}", "api_base": f"{url}/v1", "api_key": KEY},
        "gemini": {"model": f"gemini/{GEMINI}", "api_base": f"{url}/v1beta", "api_key": f"{KEY}-gemini"},
        "bedrock": {"model": f"bedrock/converse/{NOVA}", **bedrock},
    }[route]

    def answer(question):
        return litellm.completion(messages=[user(question)], **options).choices[0].message.content

    async def answer_in_a_stream(question):
        usage = {"include_usage": True}
        chunks = await litellm.acompletion(messages=[user(question)], stream=True, stream_options=usage, **options)
        return "".join([choice.delta.content or "" async for chunk in chunks for choice in chunk.choices])

    return answer_in_a_stream if is_async else answer


AGENTS = {"agent": agent, "genai-agent": partial(genai, tools=[order_status]), "boto3-agent": boto3_agent}
APPS = {
    "streaming": streaming,
    "rag": rag,
    "illustrator": illustrator,
    **AGENTS,
    "genai-stream": partial(genai, stream=True),
    "genai-async": async_genai,
    "genai-async-stream": partial(async_genai, stream=True),
    "boto3-stream": boto3_stream,
    "litellm-openai": partial(litellm_app, route="openai"),
    "litellm-gemini": partial(litellm_app, route="gemini"),
    "litellm-bedrock": partial(litellm_app, route="bedrock"),
    "litellm-openai-async": partial(litellm_app, route="openai", is_async=True),
    "litellm-gemini-async": partial(litellm_app, route="gemini", is_async=True),
    "litellm-bedrock-async": partial(litellm_app, route="bedrock", is_async=True),
}
