"""Compile a model from PyTorch, with its real weights, and compare the result. It knows nothing of tracer.

    python benchmarks/real_model_program.py (distilgpt2 | MiniLM) [--no-mask] [--fault MODULE]

With --fault, a pass spoils the kernel that reads the bias of that module, in that layer alone.
"""

import argparse

import torch
import transformers
import tvm
import tvm_ffi
from tvm import relax, tirx
from tvm.relax.frontend.torch import from_exported_program

MODELS = {
    "distilgpt2": ("distilbert/distilgpt2", transformers.AutoModelForCausalLM, {"use_cache": False}),
    "MiniLM": ("sentence-transformers/all-MiniLM-L6-v2", transformers.AutoModel, {}),
}


class FirstOutput(torch.nn.Module):
    def __init__(self, model, options, has_mask):
        super().__init__()
        self.model, self.options, self.has_mask = model, options, has_mask

    def forward(self, ids):
        # Without a mask, GPT-2 takes a cumsum of booleans, which TVM imports wrongly.
        return self.model(ids, attention_mask=torch.ones_like(ids) if self.has_mask else None, **self.options)[0]


def spoiling(parameter):
    @tvm.transform.module_pass(opt_level=0, name="PlantedFault")
    def spoil(module, _):
        def scaled(product):
            return product * tirx.const(1.25, "float32") if str(product.ty) == str(tirx.const(1.0).ty) else product

        def redirected(call):
            is_kernel = getattr(call.op, "name", "") == "relax.call_tir"
            if not (is_kernel and any(getattr(each, "name", "") == parameter for each in call.args[1].fields)):
                return call
            kernel = module[call.args[0]]
            spoilt = kernel.with_body(tvm_ffi.structural_map(kernel.body, [(tirx.Mul, scaled)]))
            name = builder.add_func(tvm.s_tir.renew_defs(spoilt), f"{call.args[0].name_hint}_copy")
            return builder.normalize(relax.call_tir(name, call.args[1], call.ty))

        builder, main = relax.BlockBuilder(module.clone()), module["main"]
        body = tvm_ffi.structural_map(main.body, [(tvm.ir.Call, redirected)])
        changed = builder.get()
        changed["main"] = relax.Function(main.params, body, main.ret_ty, main.is_pure, main.attrs)
        return changed

    return spoil


parser = argparse.ArgumentParser()
parser.add_argument("model", choices=MODELS)
parser.add_argument("--no-mask", action="store_true")
parser.add_argument("--fault")
arguments = parser.parse_args()
name, kind, options = MODELS[arguments.model]
model = FirstOutput(kind.from_pretrained(name, attn_implementation="eager"), options, not arguments.no_mask).eval()
ids = transformers.AutoTokenizer.from_pretrained(name)("The quick brown fox jumps over the", return_tensors="pt")
with torch.no_grad():
    expected, program = model(ids.input_ids).numpy(), torch.export.export(model, (ids.input_ids,))
module, weights = relax.frontend.detach_params(from_exported_program(program, keep_params_as_input=True))
module = relax.get_pipeline("zero")(module)
if arguments.fault:
    module = spoiling(f"p_{arguments.fault}_bias".replace(".", "_").lower())(module)
vm = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
actual = vm["main"](tvm.runtime.tensor(ids.input_ids.numpy()), *weights["main"])[0].numpy()
print("greatest error", abs(actual - expected).max())
