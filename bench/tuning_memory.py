"""The GPU memory of one training step of a random gpt-oss-20b in MXFP4, with LoRA on everything.

Run: scripts/python bench/tuning_memory.py FOLDER [--expert-memory 1GiB]

If the folder is absent, it first writes the checkpoint there, which takes 13 GB.
"""

import argparse
import time
from pathlib import Path

import peft
import torch
from random_checkpoint import write_gpt_oss

import halmoe.transformers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--expert-memory")
    parser.add_argument("--tokens", type=int, default=2048)
    parser.add_argument("--rank", type=int, default=8)
    arguments = parser.parse_args()
    if not arguments.folder.exists():
        write_gpt_oss(arguments.folder)

    base = halmoe.transformers.from_pretrained(
        arguments.folder, device_map="cuda", expert_memory=arguments.expert_memory
    )
    base.gradient_checkpointing_enable()
    experts = ["experts.gate_up_proj", "experts.down_proj"]
    config = peft.LoraConfig(
        r=arguments.rank, target_modules="all-linear", target_parameters=experts
    )
    model = peft.get_peft_model(base, config).train()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained)
    print(f"{sum(parameter.numel() for parameter in trained) / 1e6:.0f} M trained parameters")
    tokens = torch.randint(base.config.vocab_size, (1, arguments.tokens), device="cuda")
    for step in range(2):  # The second has the optimizer's state.
        began = time.perf_counter()
        loss = model(input_ids=tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(
            f"step {step}: loss {loss.item():.3f}, {time.perf_counter() - began:.2f} s, "
            f"peak {torch.cuda.max_memory_allocated() / 2**30:.2f} GiB"
        )


if __name__ == "__main__":
    main()
