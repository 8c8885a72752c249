"""Chats with the file from `export_smollm2.py`. It needs only Fusile, NumPy and `tokenizers`.

python examples/chat/chat.py smollm2
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import fusile

SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
START, END = "<|im_start|>", "<|im_end|>"


class Conversation:
    def __init__(self, model, tokenizer):
        self.model, self.tokenizer = model, tokenizer
        self.cache, self.position = model.new_state(), 0
        self.unread = f"{START}system\n{SYSTEM}{END}\n"

    def read(self, tokens):
        """Gives the likeliest next token."""
        if self.position + len(tokens) > self.model.sizes["position"].stop:
            raise SystemExit("\nThe conversation has filled the cache. Export with more --context.")
        (logits,) = self.model.run(self.cache, np.array(tokens, np.int64), self.position)
        self.position += len(tokens)
        return int(logits.argmax())

    def answer(self, question, most_tokens):
        """Yields the text of each token."""
        prompt = f"{self.unread}{START}user\n{question}{END}\n{START}assistant\n"
        self.unread = f"{END}\n"
        token, stream = self.read(self.tokenizer.encode(prompt).ids), DecodeStream()
        for _ in range(most_tokens):
            if token == self.tokenizer.token_to_id(END):
                return
            yield stream.step(self.tokenizer, token) or ""
            token = self.read([token])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="as written by export_smollm2.py")
    parser.add_argument("--tokens", type=int, default=256, help="the most in an answer")
    options = parser.parse_args()
    if not (options.folder / "tokenizer.json").exists():
        parser.error(f"{options.folder} holds no model. Run export_smollm2.py first.")
    model = fusile.load(options.folder / "model.fusile")
    conversation = Conversation(model, Tokenizer.from_file(str(options.folder / "tokenizer.json")))

    print("Ask a question on each line. Ctrl-D ends the conversation.", file=sys.stderr)
    for question in filter(None, map(str.strip, sys.stdin)):
        start, count = time.perf_counter(), 0
        for text in conversation.answer(question, options.tokens):
            print(text, end="", flush=True)
            count += 1
        print(flush=True)
        print(f"[{count} tokens in {time.perf_counter() - start:.2f} s]", file=sys.stderr)


if __name__ == "__main__":
    main()
