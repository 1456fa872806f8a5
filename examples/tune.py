"""Tunes a model in 4 bits, experts included, saves the result, and chats with it.

It needs `peft` and `trl`. The model learns to answer sums in a form of its own.
"""

import argparse
from pathlib import Path

import datasets
import peft
import torch
import trl
from transformers import AutoTokenizer

import halmoe.transformers


def question(a: int, b: int) -> list[dict[str, str]]:
    return [{"role": "system", "content": "Help."}, {"role": "user", "content": f"{a} plus {b}?"}]


def sums(pairs: list[tuple[int, int]]) -> datasets.Dataset:
    return datasets.Dataset.from_list(
        [
            {
                "prompt": question(a, b),
                "completion": [{"role": "assistant", "content": f"Arr, that be {a + b}, matey!"}],
            }
            for a, b in pairs
        ]
    )


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="ibm-granite/granite-3.1-1b-a400m-instruct")
    parser.add_argument("--output", type=Path, default=Path("tuned"))
    parser.add_argument("--steps", type=int, default=24)
    parser.add_argument("--batch", type=int, default=4)
    arguments = parser.parse_args(words)

    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    model = halmoe.transformers.from_pretrained(
        arguments.model, quantize="q4_0", dtype=torch.float32
    )
    experts = ["experts.gate_up_proj", "experts.down_proj"]
    trainer = trl.SFTTrainer(
        model,
        trl.SFTConfig(
            arguments.output / "run",
            max_steps=arguments.steps,
            per_device_train_batch_size=arguments.batch,
            learning_rate=5e-4,
            use_cpu=True,
            bf16=False,
        ),
        train_dataset=sums([(a, b) for a in range(10, 30) for b in range(10)]),
        eval_dataset=sums([(a, 11) for a in range(40, 44)]),
        processing_class=tokenizer,
        peft_config=peft.LoraConfig(r=4, target_modules=["q_proj"], target_parameters=experts),
    )
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    print(f"loss on other sums: {before:.2f} before, {trainer.evaluate()['eval_loss']:.2f} after")

    trainer.save_model(arguments.output)  # The adapter, which names its base model.
    tuned = halmoe.transformers.from_pretrained(
        arguments.output, quantize="q4_0", dtype=torch.float32
    )
    chat = question(31, 12)
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    reply = tuned.generate(**prompt, max_new_tokens=16)[0, prompt["input_ids"].shape[1] :]
    print(tokenizer.decode(reply, skip_special_tokens=True))
    print(f"To go on: halmoe chat {arguments.output} --quantize q4_0")


if __name__ == "__main__":
    main()
