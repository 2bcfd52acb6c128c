#!/usr/bin/env python3
"""Checks the manual's links and its coverage of the public names, and joins its samples for the compiler.

usage: check_docs.py STEM

Samples fenced as `cpp` go to STEM.cpp, and those fenced as `cuda` to STEM.cu. A sample is the body of a function that
is given a float tensor `x`, and under nvcc a `gpu` and a `stream` too. One fenced as `cpp file` stands at file scope.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HEADERS = ROOT / "include" / "tensorkit"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(.*)\n((?s:.*?))^```$", re.MULTILINE)
PARAMETERS = {
    "cpp": "[[maybe_unused]] tk::Tensor<float> x",
    "cuda": "tk::Tensor<float, tk::Cuda> x, tk::Cuda gpu, cudaStream_t stream",
}
# The pages whose tables must have a row for each function of a folder. Other names may stand anywhere.
REFERENCES = {
    "ops": ["ops.md", "gradients.md", "sort.md", "matmul.md", "images.md", "training.md"],
    "torch7": ["torch7.md"],
}


def joined_samples(language: str) -> str:
    includes = ["#include <iostream>", "#include <tensorkit/tensorkit.hpp>"]
    parts = ["namespace tk = tensorkit;"]
    for page in PAGES:
        text = page.read_text()
        for sample in FENCE.finditer(text):
            if sample[1] not in (language, f"{language} file"):
                continue
            includes += re.findall(r"^#include .*", sample[2], re.MULTILINE)
            line = text.count("\n", 0, sample.start(2)) + 1
            code = f'#line {line} "{page}"\n' + re.sub(r"^#include .*", "", sample[2], flags=re.MULTILINE)
            if sample[1] == language:
                code = f"void sample({PARAMETERS[language]}) {{\n{code}}}\n"
            parts.append(f"namespace sample_{len(parts)} {{\n{code}}}")
    return "\n".join(includes + parts) + "\n"


def public_names(header: Path) -> Iterator[str]:
    """What a header declares outside `detail` and `math`. Relies on clang-format, which indents no namespace."""
    scopes: list[str] = []
    for line in header.read_text().splitlines():
        if opened := re.fullmatch(r"namespace ?(\S*) \{", line):
            scopes.append(opened[1])
        elif line.startswith("}  // namespace"):
            scopes.pop()
        elif "::".join(scopes) in ("tensorkit", "tensorkit::torch7") and re.match(r"[\w\[]", line):
            line = re.sub(r"__attribute__\(\(.*?\)\)|decltype\(auto\)", "", line)
            if declared := re.match(r"using tensorkit::(\w+);|(?:[^(=]*[ *&])?(operator[^\w(]+|[a-z]\w*)\(", line):
                name = declared[1] or declared[2]
                if name != "static_assert":
                    yield name.removeprefix("operator")


def words_in_code(text: str) -> set[str]:
    code = " ".join(re.findall(r"`([^`\n]+)`", text)).replace("\\|", "|")
    return set(re.findall(r"\w+|[-+*/%&|^~!=<>]+", code))


def missing_names() -> Iterator[str]:
    anywhere = words_in_code("\n".join(page.read_text() for page in PAGES))
    for header in sorted(HEADERS.rglob("*.*")):
        pages = REFERENCES.get(header.parent.name)
        known = anywhere
        if pages:
            text = "".join((ROOT / "docs" / page).read_text() for page in pages)
            known = words_in_code("\n".join(re.findall(r"^\| (.*?) \|", text, re.MULTILINE)))
        for name in sorted(set(public_names(header)) - known):
            place = f"the first column of a table in {' or '.join(pages)}" if pages else "the manual"
            yield f"{header.relative_to(ROOT)}: `{name}` is missing from {place}"


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def faults_of(page: Path) -> Iterator[str]:
    text = page.read_text()
    for sample in FENCE.finditer(text):
        if sample[1].removesuffix(" file") not in (*PARAMETERS, "cmake", "sh", "text"):
            yield f"{page.name}: nothing checks a sample fenced as '{sample[1]}'"
    for target in re.findall(r"(?<!!)\[[^\]]*\]\(([^):\s]+)\)", re.sub(r"`[^`]*`", "", FENCE.sub("", text))):
        file, _, anchor = target.partition("#")
        path = page.parent / file if file else page
        if not path.exists() or (anchor and anchor not in anchors(path)):
            yield f"{page.name}: the link to {target} leads nowhere"


def main() -> None:
    for language, suffix in (("cpp", ".cpp"), ("cuda", ".cu")):
        Path(sys.argv[1] + suffix).write_text(joined_samples(language))
    if faults := [*missing_names(), *(fault for page in PAGES for fault in faults_of(page))]:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
