"""The peak memory of a process that sends distilgpt2's gradients for 32 rows of 64 tokens. For Linux.

python -m benchmarks.person.memory lora|all
"""

import resource
import sys
import time

import torch
from peft import LoraConfig, get_peft_model
from torch.nn.functional import cross_entropy
from transformers import AutoModelForCausalLM

import hushgrad as hg
from benchmarks.person.sites import new_sites


def peak():
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB"


def next_token_loss(outputs, tokens):
    return cross_entropy(outputs.logits[:, :-1].flatten(0, 1), tokens[:, 1:].flatten())


if __name__ == "__main__":
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    if sys.argv[1] == "lora":
        model = get_peft_model(model, LoraConfig(r=8, target_modules=["c_attn"], fan_in_fan_out=True))
    tokens, codec = torch.randint(50_000, (32, 64)), hg.SecureDP(epsilon=3, rounds=1, clip=1)
    with torch.no_grad():
        model(tokens[:1, :2])  # the weights are mapped, and count only once they are read
    _, group, senders = new_sites(codec, 2)
    round_ = hg.Round.open(codec, like=model, group=group)
    print("With the model loaded:", peak(), flush=True)
    start = time.process_time()
    senders[0].send(hg.person_gradients(model.train(), next_token_loss, tokens, tokens), round_)
    print(f"After the send: {peak()}, in {time.process_time() - start:.0f} s")
