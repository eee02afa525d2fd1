"""attn_implementation="tilewise", held to "eager"."""

import sys

import pytest
import torch
import transformers
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoTokenizer

import tilewise

SMALL = {
    "vocab_size": 99,
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "pad_token_id": 0,
}
DECODER = SMALL | {
    "num_key_value_heads": 2,
    "head_dim": 16,
    "intermediate_size": 64,
    "initializer_range": 0.3,
}
PADDING = torch.tensor([[1] * 90, [0] * 70 + [1] * 20])
TOKENS = (torch.arange(180).reshape(2, 90) * 7 % 97 + 1) * PADDING


@pytest.fixture
def calls(monkeypatch):
    """The calls that reach the engine."""
    made, attention = [], tilewise._native.attention
    monkeypatch.setattr(tilewise._native, "attention", lambda *a, **k: made.append(attention(*a, **k)))
    return made


def both_ways(kind, options, loader=AutoModelForCausalLM):
    for implementation in ("eager", "tilewise"):
        torch.manual_seed(0)
        model = loader.from_config(AutoConfig.for_model(kind, **options), attn_implementation=implementation)
        for name, parameter in model.named_parameters():
            if name.endswith("sinks"):
                torch.nn.init.normal_(parameter, 2, 2)
        yield model.eval()


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("llama", DECODER),
        ("mistral", DECODER | {"sliding_window": 4}),
        ("gemma2", DECODER | {"sliding_window": 9, "attn_logit_softcapping": 0.5}),
        ("gpt_oss", DECODER | {"sliding_window": 9, "num_local_experts": 2, "num_experts_per_tok": 1}),
        ("gpt2", SMALL),
    ],
)
def test_padding_windows_softcap_and_sinks(calls, kind, options, cache):
    eager, ours = (
        model.generate(
            TOKENS,
            attention_mask=PADDING,
            max_new_tokens=4,
            do_sample=False,
            cache_implementation=cache,
            output_logits=True,
            return_dict_in_generate=True,
        ).logits
        for model in both_ways(kind, options)
    )
    torch.testing.assert_close(ours, eager, atol=2e-4, rtol=1e-4)
    assert len(calls) == 2 * 4


@pytest.mark.parametrize(
    ("kind", "options", "served"),
    [("bert", SMALL, True), ("t5", {"d_model": 32, "num_layers": 1}, True), ("bloom", SMALL, False)],
)
def test_encoders_position_biases_and_a_model_with_attention_of_its_own(calls, kind, options, served):
    inputs = {"attention_mask": PADDING} | ({"decoder_input_ids": TOKENS[:, -20:]} if kind == "t5" else {})
    eager, ours = (model(TOKENS, **inputs)[0][:, -20:] for model in both_ways(kind, options, AutoModel))
    torch.testing.assert_close(ours, eager, atol=1e-4, rtol=1e-4)
    assert bool(calls) == served


def test_a_model_compiles_into_one_graph(calls):
    eager, ours = both_ways("llama", DECODER)
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    with torch.no_grad():
        found, expected = (
            model(TOKENS, PADDING, use_cache=False).logits[:, -20:] for model in (compiled, eager)
        )
    torch.testing.assert_close(found, expected, atol=2e-4, rtol=1e-4)
    assert len(calls) == 2


def test_a_real_model_generates_the_same_tokens(calls):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    prompts = [
        "The capital of France is",
        "Once upon a time, in a small village at the edge of a great forest, there",
    ]
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, attn_implementation="tilewise")

    def generate():
        batches = [tokenizer(texts, padding=True, return_tensors="pt") for texts in (prompts[:1], prompts)]
        return [model.generate(**batch, max_new_tokens=24, do_sample=False).tolist() for batch in batches]

    ours = generate()
    served = len(calls)
    model.set_attn_implementation("eager")
    assert ours == generate()
    assert len(calls) == served >= 24 * model.config.num_hidden_layers
    assert "Paris" in tokenizer.decode(ours[0][0])


def test_what_cannot_be_done_is_an_error():
    _, model = both_ways("llama", DECODER | {"attention_dropout": 0.1})
    with pytest.raises(NotImplementedError, match="output_attentions"):
        model(TOKENS, output_attentions=True)
    with pytest.raises(NotImplementedError, match="dropout"):
        model.train()(TOKENS)


def test_it_is_registered_whichever_is_imported_first(execute):
    assert "tilewise" in transformers.AttentionInterface()
    program = """import sys, tilewise
assert "torch" not in sys.modules
from transformers import AttentionInterface, AttentionMaskInterface
print("tilewise" in AttentionInterface(), "tilewise" in AttentionMaskInterface())"""
    assert execute(sys.executable, "-c", program).stdout == "True True\n"
