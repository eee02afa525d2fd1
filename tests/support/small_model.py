"""What the tests in hosts know of SmolLM2-135M, and of llama.cpp's output."""

import re

LAYERS = 30
EVERYTHING = f"attention and {7 * LAYERS + 1} of {7 * LAYERS + 1} weights"
SHORT_BENCH = ["-p", 16, "-n", 2, "-r", 1, "--no-warmup"]
CAPITALS = {"France": "Paris", "Japan": "Tokyo", "Italy": "Rome", "Germany": "Berlin"}
QUESTION = ["-p", "What is the capital of France?", "-n", 12, "-c", 512, "--temp", 0, "--single-turn"]


def perplexity(done):
    return float(re.search(r"Final estimate: PPL = ([\d.]+)", done.stdout + done.stderr)[1])


def tallies(log):
    """The plugin's lines on what it took."""
    return re.findall(r"tilewise: took (.*)", log)


def capital_of(server, country):
    question = {"role": "user", "content": f"What is the capital of {country}?"}
    reply = server.request(
        "/v1/chat/completions", {"messages": [question], "temperature": 0, "max_tokens": 24}
    )
    return reply["choices"][0]["message"]["content"]
