"""Is each mismatch with PyTorch put down to the right node, and is no match accused?

    python benchmarks/torch_operators.py [-v] [TEXT]...

Each variant in torch_variants.py, or each that contains a TEXT, becomes the module `subject` of a model, between two
innocent modules. The program itself compares TVM's result with PyTorch's. -v prints the verdicts.
"""

import collections
import re
import sys
import warnings

import torch
from forked_blame import blame
from torch_variants import INPUTS, VARIANTS
from tvm.relax.frontend.torch import from_exported_program

from tracer.diagnosis.verdict import Verdict

PROGRAM = """
import contextlib
from pathlib import Path
import torch, torch.nn.functional as F, tvm
from torch import nn
from tvm.relax.frontend.torch import from_exported_program, from_fx

class Before(nn.Module):
    def forward(self, x):
        return x.unsqueeze(0).squeeze(0)

class Subject(nn.Module):
    def __init__(self):
        super().__init__()
        self.m = {layer}

    def forward(self, {names}):
        return {expression}

class After(nn.Module):
    def forward(self, x):
        return x.unsqueeze(0)

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.before, self.subject, self.after = Before(), Subject(), After()

    def forward(self, {names}):
        return self.after(self.subject(*map(self.before, [{names}])))

torch.manual_seed(0)
model, inputs = Model().eval(), ({inputs},)
expected = model(*inputs).detach()
Path("truth").write_text("fails")
module = {importing}
vm = tvm.relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
actual = torch.from_dlpack(vm["main"](*map(tvm.runtime.from_dlpack, inputs)))
Path("truth").write_text("differs")
most = 1e-2 if expected.dtype == torch.float16 else 1e-4
scale = expected.nan_to_num(0, 0, 0).abs().max().item() if expected.is_floating_point() and expected.numel() else 0
with contextlib.suppress(AssertionError):  # Blame gets no hint from how the program ends.
    torch.testing.assert_close(actual, expected, rtol=most * bool(scale), atol=most * min(scale, 0.1), equal_nan=True)
    Path("truth").write_text("matches")
"""
IMPORTING = {
    "from_exported_program": "from_exported_program(torch.export.export(model, inputs), unwrap_unit_return_tuple=True)",
    "from_fx": "from_fx(torch.fx.symbolic_trace(model), [(each.shape, each.dtype) for each in inputs])",
}
# The result matches, and yet the kernel is wrong. TOPI's slice_scatter clips its indices to the wrong tensor's size.
HIDDEN_FAULTS = {'F.pad(image, (1, 1, 1, 1), mode="circular")': "slice_scatter reads"}


def program_of(importer: str, variant: str) -> str:
    expression, _, layer = variant.partition("; ")
    names = [name for name in INPUTS if re.search(rf"(?<![\w.\"]){name}\b(?![=\"])", expression)]
    return PROGRAM.format(
        layer=layer or None,
        names=", ".join(names),
        expression=re.sub(r"^m\(", "self.m(", expression),
        inputs=", ".join(INPUTS[name] for name in names),
        importing=IMPORTING[importer],
    )


def grade(verdict: Verdict, truth: str, variant: str) -> str:
    if verdict.outcome == "unknown":
        return "could not tell"
    if verdict.outcome == "nothing_wrong":
        return "nothing is wrong" if truth == "matches" else "MISSED"
    if truth == "matches":
        is_known = any(variant == name and fault in str(verdict.details) for name, fault in HIDDEN_FAULTS.items())
        return "a known read out of bounds" if is_known else "ACCUSED"
    is_at_the_subject = any((node.module or "").startswith("subject") for node in verdict.nodes)
    if verdict.stage == "importer":
        return "the right node" if is_at_the_subject else "THE WRONG NODE"
    return "a later step, at the right node" if is_at_the_subject else "a later step, with no node"


def main() -> int:
    texts = [each for each in sys.argv[1:] if each != "-v"]
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    from_exported_program(torch.export.export(torch.nn.Linear(2, 2), (torch.ones(2),)))  # It loads much on first use.
    grades: collections.Counter[tuple[str, str]] = collections.Counter()
    extras: collections.Counter[str] = collections.Counter()
    for importer, variant in VARIANTS:
        if texts and not any(text in f"{importer} {variant}" for text in texts):
            continue
        verdict, truth = blame(program_of(importer, variant), needs_nodes=True)
        assert truth, f"PyTorch cannot run {variant}: {verdict}"
        grades[truth, found := grade(verdict, truth, variant)] += 1
        if verdict.stage == "importer":
            extras.update(
                faults=1, reproducers=int(bool(verdict.reproducer)), workarounds=int(bool(verdict.workaround))
            )
        if found != "nothing is wrong":
            reason = next(iter(filter(None, [verdict.error, *verdict.details, *verdict.not_evaluated])), "")
            print(f"{importer} {variant}\n    {truth}; {found}: {verdict.culprit}; {reason[:150]}", flush=True)
            if "-v" in sys.argv:
                print(verdict, end="\n\n", flush=True)
    print(f"\n{grades.total()} variants")
    for (truth, found), count in sorted(grades.items()):
        print(f"{count:4}  {truth}: {found}")
    print(
        "of the importers' {faults} faults, {reproducers} have a reproducer and {workarounds} a workaround".format_map(
            extras
        )
    )
    return int(any(found.isupper() for _, found in grades))


if __name__ == "__main__":
    sys.exit(main())
