"""What the tests in hosts know of SmolLM2-135M, and of llama.cpp's output."""

import re

LAYERS = 30
QUESTION = ["-p", "What is the capital of France?", "-n", 12, "-c", 512, "--temp", 0, "--single-turn"]


def perplexity(done):
    return float(re.search(r"Final estimate: PPL = ([\d.]+)", done.stdout + done.stderr)[1])
