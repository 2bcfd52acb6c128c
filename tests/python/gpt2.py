"""Checks the GPT-2 example against PyTorch on random weights, or against Hugging Face's model on the published ones.

gpt2.py PROGRAM [--mpiexec PATH] [--published FOLDER]
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

try:
    import numpy as np
    import torch
    from safetensors.torch import load_file, save_file
    from torch.nn import functional
except ImportError:
    sys.exit(77)

parser = argparse.ArgumentParser()
parser.add_argument("program")
parser.add_argument("--mpiexec")
parser.add_argument("--published", type=Path)
args = parser.parse_args()
torch.manual_seed(0)


def random_weights(vocabulary=203, context=160, width=128, layers=2):
    shapes = {"wte": (vocabulary, width), "wpe": (context, width), "ln_f": (width,)}
    for n in range(layers):
        shapes |= {f"h.{n}.ln_1": (width,), f"h.{n}.ln_2": (width,), f"h.{n}.attn.c_attn": (width, 3 * width)}
        shapes |= {f"h.{n}.attn.c_proj": (width, width), f"h.{n}.mlp.c_fc": (width, 4 * width)}
        shapes |= {f"h.{n}.mlp.c_proj": (4 * width, width)}
    weights = {f"{name}.weight": 0.1 * torch.randn(shape) + (len(shape) == 1) for name, shape in shapes.items()}
    weights |= {f"{name}.bias": 0.1 * torch.randn(shape[-1]) for name, shape in shapes.items() if name[0] != "w"}
    return {name: tensor.bfloat16().float() for name, tensor in weights.items()}


def plain_logits(w, tokens):
    def norm(x, name):
        return functional.layer_norm(x, x.shape[-1:], w[f"{name}.weight"], w[f"{name}.bias"])

    def linear(x, name):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    h = w["wte.weight"][tokens] + w["wpe.weight"][: tokens.shape[1]]
    for n in range(sum(name.endswith("ln_1.bias") for name in w)):
        qkv = linear(norm(h, f"h.{n}.ln_1"), f"h.{n}.attn.c_attn").unflatten(2, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(*qkv, is_causal=True)
        h = h + linear(mixed.transpose(1, 2).flatten(2), f"h.{n}.attn.c_proj")
        hidden = functional.gelu(linear(norm(h, f"h.{n}.ln_2"), f"h.{n}.mlp.c_fc"), approximate="tanh")
        h = h + linear(hidden, f"h.{n}.mlp.c_proj")
    return norm(h, "ln_f") @ w["wte.weight"].T


def reference(folder):
    """The path of the weights, the parameters, and the function from tokens to logits."""
    if args.published:
        from transformers import GPT2LMHeadModel

        model = GPT2LMHeadModel.from_pretrained(args.published).eval()
        return args.published / "model.safetensors", list(model.parameters()), lambda tokens: model(tokens).logits
    weights = random_weights()
    save_file(weights, folder / "model.safetensors")
    parameters = [tensor.requires_grad_() for tensor in weights.values()]
    return folder / "model.safetensors", parameters, lambda tokens: plain_logits(weights, tokens)


def run(*arguments, before=(), status=0):
    done = subprocess.run([*before, args.program, *map(str, arguments)], capture_output=True, text=True, check=False)
    assert status in (None, done.returncode), (arguments, done.stdout, done.stderr)
    return done.stdout + done.stderr


def losses_in(output):
    return np.array(re.findall(r"loss (\S+)", output), dtype=float)


def check_close(name, actual, expected, tolerance):
    error = np.abs(np.asarray(actual) - np.asarray(expected)).max()
    print(f"{name}: the greatest difference is {error:.2g}")
    assert np.shape(actual) == np.shape(expected) and error <= tolerance, (name, actual, expected)


def check_generation(folder, model, parameters, logits_of, tokens, is_narrow):
    prompt, out = folder / "prompt.npy", folder / "out.npy"
    np.save(prompt, tokens[:12].numpy())
    run("logits", model, prompt, out)
    # In float the published model's own logits are 1e-4 from those in double, which so become the reference.
    in_float = logits_of(tokens[None, :12])[0, -1]
    for parameter in parameters:
        parameter.data = parameter.double()
    exact = logits_of(tokens[None, :12])[0, -1]
    errors = [float((in_float - other).abs().max()) for other in (torch.from_numpy(np.load(out)), exact)]
    print(f"PyTorch's logits in float are {errors[0]:.2g} from ours, and {errors[1]:.2g} from those in double")
    check_close("logits against double", np.load(out), exact, 0.1 if is_narrow else 1e-4)
    for top_k in (1, 5):
        run("generate", model, prompt, out, f"top_k={top_k}")
        drawn = torch.from_numpy(np.load(out))
        logits = logits_of(drawn[None, :-1])[0, 11:]
        shortfall = logits.topk(top_k).values[:, -1] - logits.gather(1, drawn[12:, None])[:, 0]
        assert len(drawn) == 52 and shortfall.max() <= (0.1 if is_narrow else 0), shortfall
        assert top_k == 1 or (logits.argmax(1) != drawn[12:]).any()
    print("40 greedy tokens and 40 sampled ones agree")


def check_training(folder, model, parameters, logits_of, tokens, is_narrow):
    batch, length, rate = 4, 144, 1e-4 if args.published else 1e-3
    np.save(folder / "tokens.npy", tokens.numpy())

    def train(checkpoint, steps, *more, before=()):
        settings = [f"steps={steps}", f"batch={batch}", f"length={length}", f"rate={rate}", *more]
        return losses_in(run("train", model, folder / "tokens.npy", folder / checkpoint, *settings, before=before))

    optimizer = torch.optim.AdamW(parameters, lr=rate, weight_decay=0.1)
    windows, expected = tokens.unfold(0, length + 1, length), []
    for step in range(10):
        rows = windows[(torch.arange(batch) + step * batch) % len(windows)]
        loss = functional.cross_entropy(logits_of(rows[:, :-1]).flatten(0, 1), rows[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        expected.append(loss.item())
    tolerance = 0.04 if is_narrow else 1e-4
    whole = train("whole", 10)
    check_close("ten losses", whole, expected, tolerance)
    check_close("resumed losses", np.concatenate([train("resumed", 4), train("resumed", 10)]), whole, 0)
    assert (folder / "whole").read_bytes() == (folder / "resumed").read_bytes()
    if args.mpiexec:
        check_close("two ranks", train("ranks", 10, "mpi=1", before=(args.mpiexec, "-n", "2")), whole, tolerance)


def check_errors(folder, model):
    prompt, out = folder / "prompt.npy", folder / "never.npy"
    weights = load_file(model)
    save_file(weights | {"ln_f.bias": torch.zeros(3)}, folder / "mismatched")
    save_file({name: tensor for name, tensor in weights.items() if "h.1.mlp" not in name}, folder / "partial")
    np.save(folder / "beyond.npy", np.array([5, 60000]))
    for files, words in [
        ((folder / "missing", prompt), ["missing"]),
        ((folder / "mismatched", prompt), ["mismatched", "ln_f.bias has shape [3]"]),
        ((folder / "partial", prompt), ["partial", "h.1.mlp.c_fc.weight"]),
        ((model, folder / "beyond.npy"), ["beyond.npy", "not among the model's"]),
    ]:
        message = run("generate", *files, out, status=1)
        assert all(word in message for word in words), message
    assert "do not fit the model's context" in run("generate", model, prompt, out, "count=2000", status=1)
    assert "count takes a positive whole number" in run("generate", model, prompt, out, "count=x", status=2)
    assert not out.exists()


def main(folder):
    model, parameters, logits_of = reference(folder)
    if args.published:
        from tokenizers import Tokenizer

        text = (Path(__file__).parents[2] / "docs/evaluation.md").read_text()
        tokens = torch.tensor(Tokenizer.from_file(str(args.published / "tokenizer.json")).encode(text).ids)
    else:
        tokens = torch.randint(203, (1000,))
    # On a GPU the example computes in bfloat16.
    is_narrow = "--device cuda" not in run("none", "--device", "cuda", status=None).split("usage")[0]
    with torch.no_grad():
        check_generation(folder, model, parameters, logits_of, tokens, is_narrow)
    check_training(folder, model, parameters, logits_of, tokens, is_narrow)
    check_errors(folder, model)


with tempfile.TemporaryDirectory() as name:
    main(Path(name))
