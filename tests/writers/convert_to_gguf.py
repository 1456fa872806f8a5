"""Runs llama.cpp's converter on models that have no tokenizer, to float32 and to q8_0.

Usage: convert_to_gguf.py LLAMA_CPP FOLDER... It writes FOLDER-f32.gguf and FOLDER-q8_0.gguf.
"""

import runpy
import sys
from pathlib import Path
from unittest import mock


def main(source, *folders):
    sys.path[:0] = [source, str(Path(source, "gguf-py"))]
    from conversion.base import TextModel

    prepare = TextModel.prepare_metadata

    def without_tokenizer(model, vocab_only):
        model.set_vocab = lambda: model.gguf_writer.add_tokenizer_model("none")
        prepare(model, vocab_only)
        model.gguf_writer.add_vocab_size(model.hparams["vocab_size"])

    for folder in folders:
        for kind in ("f32", "q8_0"):
            words = ["", folder, "--outtype", kind, "--outfile", f"{folder}-{kind}.gguf"]
            # Otherwise it insists on layers that predict further tokens, which transformers lacks.
            words += ["--no-mtp"] if folder.endswith("qwen3_next") else []
            with (
                mock.patch.object(sys, "argv", words),
                mock.patch.object(TextModel, "prepare_metadata", without_tokenizer),
            ):
                runpy.run_path(str(Path(source, "convert_hf_to_gguf.py")), run_name="__main__")


if __name__ == "__main__":
    main(*sys.argv[1:])
