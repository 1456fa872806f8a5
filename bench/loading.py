"""The time and the resident peak of a load, mapped pages included, and a check of the model.

Run: scripts/python bench/loading.py gguf FILE
     scripts/python bench/loading.py gpt-oss FOLDER     # writes 13 GB there, if it is empty
"""

import argparse
import multiprocessing
import re
import time
from pathlib import Path
from typing import Any

import torch
from random_checkpoint import write_gpt_oss
from transformers import AutoTokenizer

import halmoe.transformers

MIB = 2**20


def memory(field: str, table: Path = Path("/proc/self/status")) -> int:
    """In bytes. "VmRSS" is what is resident now, and "VmHWM" its peak."""
    return 1024 * int(re.findall(rf"{field}:\s+(\d+)", table.read_text())[0])


def measured_load(files: list[Path], **options: Any) -> Any:
    size, before, start = sum(f.stat().st_size for f in files), memory("VmRSS"), time.perf_counter()
    model = halmoe.transformers.from_pretrained(files[0].parent, **options)
    seconds, rise = time.perf_counter() - start, memory("VmHWM") - before
    print(f"files: {size / MIB:.0f} MiB; weights: {model.get_memory_footprint() / MIB:.0f} MiB")
    print(
        f"load: {seconds:.1f} s; the peak rose {rise / MIB:.0f} MiB, {rise / size:.2f}x the files"
    )
    return model


def check_gguf(path: Path, text: Path, **options: Any) -> None:
    model = measured_load([path], gguf_file=path.name, **options)
    tokenizer = AutoTokenizer.from_pretrained(path.parent, gguf_file=path.name)
    passage = " ".join(text.read_text(encoding="utf-8").split()[600:])
    tokens = tokenizer(passage, return_tensors="pt").input_ids[:, :320]
    print(f"perplexity of {tokens.numel()} tokens: {model(tokens, labels=tokens).loss.exp():.3f}")

    chat = [{"role": "user", "content": "What is the capital of France?"}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    reply = model.generate(**prompt, max_new_tokens=20)[0, prompt.input_ids.shape[1] :]
    print(f"{chat[0]['content']} {tokenizer.decode(reply)}")


def check_gpt_oss(folder: Path, **options: Any) -> None:
    if not (folder / "config.json").exists():
        with multiprocessing.get_context("spawn").Pool(1) as other:  # Its peak is not the load's.
            other.apply(write_gpt_oss, (folder,))
    model = measured_load(sorted(folder.glob("*.safetensors")), **options)
    prompt, start = torch.randint(model.config.vocab_size, (1, 8)), time.perf_counter()
    result = model.generate(
        prompt, max_new_tokens=8, output_logits=True, return_dict_in_generate=True
    )
    seconds = time.perf_counter() - start
    if not torch.cat(result.logits).isfinite().all():
        raise SystemExit("the logits are not finite")
    print(f"generated {result.sequences[0, 8:].tolist()} in {seconds:.1f} s")


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["gguf", "gpt-oss"])
    parser.add_argument("path", type=Path)
    parser.add_argument("--no-pack", action="store_true")
    parser.add_argument("--text", type=Path, default="/usr/share/common-licenses/GFDL-1.3")
    arguments = parser.parse_args()
    if arguments.kind == "gguf":
        check_gguf(arguments.path, arguments.text, pack=not arguments.no_pack)
    else:
        check_gpt_oss(arguments.path, pack=not arguments.no_pack)
    print(f"the process's peak: {memory('VmHWM') / MIB:.0f} MiB")


if __name__ == "__main__":
    main()
