#!/usr/bin/env python3
"""Fetches GPT-2, and turns text into tokens and back.

Needs numpy, huggingface_hub and tokenizers. That must be older than 1.0, which changed its interface.

text.py fetch FOLDER [--model distilbert/distilgpt2]
text.py encode FOLDER TOKENS.npy < text.txt
text.py decode FOLDER TOKENS.npy
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=["fetch", "encode", "decode"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("tokens", type=Path, nargs="?")
    parser.add_argument("--model", default="openai-community/gpt2")
    args = parser.parse_args()
    if args.command == "fetch":
        for name in ("model.safetensors", "config.json", "tokenizer.json"):
            print(hf_hub_download(args.model, name, local_dir=args.folder))
        return
    if args.tokens is None:
        parser.error(f"{args.command} needs a file of tokens")
    vocabulary = args.folder / "tokenizer.json"
    if not vocabulary.is_file():
        sys.exit(f"{vocabulary} is missing: run fetch first")
    tokenizer = Tokenizer.from_file(str(vocabulary))
    try:
        if args.command == "encode":
            text = sys.stdin.buffer.read().decode("utf-8-sig")
            np.save(args.tokens, np.array(tokenizer.encode(text).ids, dtype=np.int64))
        else:
            print(tokenizer.decode(np.load(args.tokens).tolist()))
    except UnicodeDecodeError as error:
        sys.exit(f"the text is not UTF-8: {error}")
    except (OSError, ValueError) as error:
        sys.exit(f"{args.tokens}: {error}")


if __name__ == "__main__":
    main()
